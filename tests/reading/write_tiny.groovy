// Writes the files in tiny/: objects of every kind, saved by QuPath, and QuPath's own export of them.
// QuPath script write_tiny.groovy --args FOLDER
import java.awt.image.BufferedImage
import qupath.lib.geom.Point2
import qupath.lib.images.ImageData
import qupath.lib.images.servers.WrappedBufferedImageServer
import qupath.lib.io.PathIO
import qupath.lib.measurements.MeasurementListFactory
import qupath.lib.measurements.MeasurementList.MeasurementListType
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.objects.hierarchy.DefaultTMAGrid
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.GeometryTools
import qupath.lib.roi.ROIs

def plane = ImagePlane.getDefaultPlane()
def points = { List xy -> xy.collate(2).collect { new Point2(it[0] as double, it[1] as double) } }
def polygon = { List xy -> ROIs.createPolygonROI(points(xy), plane) }
def box = { x, y, size -> ROIs.createRectangleROI(x, y, size, size, plane) }
def annotation = { name, roi -> PathObjects.createAnnotationObject(roi).tap { it.name = name } }
def pixels = new BufferedImage(400, 400, BufferedImage.TYPE_INT_RGB)
def imageData = new ImageData(new WrappedBufferedImageServer('tiny', pixels))
def hierarchy = imageData.hierarchy

def cores = ['A-1', 'A-2', 'B-1', 'B-2'].withIndex().collect { label, n ->
    PathObjects.createTMACoreObject(50 + 100 * (n % 2), 50 + 100 * n.intdiv(2), 90, n == 2).tap { name = label }
}
cores[0].caseID = '007'
hierarchy.setTMAGrid(DefaultTMAGrid.create(cores, 2))

def cell = { name, x, y, classification, listType ->
    def measurements = MeasurementListFactory.createMeasurementList(4, listType)
    measurements.put('Area µm^2', x / 4)
    measurements.put(name, Double.NaN)
    def outline = polygon([x, y, x + 8.25, y, x + 9, y + 7, x, y + 8])
    def nucleus = name == 'no nucleus' ? null : polygon([x + 2, y + 2, x + 6, y + 2, x + 4, y + 6])
    PathObjects.createCellObject(outline, nucleus, PathClass.fromString(classification), measurements)
        .tap { it.name = name }
}
def outer = annotation('outer', box(25, 25, 50))
def inner = annotation('inner', box(30, 30, 30))
cores[0].addChildObject(outer)
outer.addChildObject(inner)
inner.addChildObject(cell('deep', 40, 40, 'Tumor: CD8: Positive', MeasurementListType.FLOAT))
cores[1].addChildObject(cell('no nucleus', 140, 40, 'Stroma', MeasurementListType.DOUBLE))
cores[1].addChildObject(cell('general list', 155, 55, null, MeasurementListType.GENERAL))

def ring = box(210, 10, 60).geometry.difference(box(220, 20, 20).geometry)
def loose = [
    cell('detached', 140, 140, 'Stroma', MeasurementListType.FLOAT),
    annotation('ellipse', ROIs.createEllipseROI(300, 10, 80, 40, plane)),
    annotation('ring', GeometryTools.geometryToROI(ring, plane)),
    annotation('parts', GeometryTools.geometryToROI(box(210, 90, 9).geometry.union(box(230, 90, 9).geometry), plane)),
    annotation('bow tie', polygon([210, 120, 250, 160, 250, 120, 210, 160])),
    annotation('line', ROIs.createLineROI(300, 90, 280, 70, plane)),
    annotation('polyline', ROIs.createPolylineROI(points([300, 100, 320, 110, 340, 100]), plane)),
    annotation('points', ROIs.createPointsROI(points([300, 130, 310.5, 135]), plane)),
    annotation('Zürich "\uD83D\uDD2C"', ROIs.createPointsROI(300, 150, plane)),
    PathObjects.createTileObject(box(10, 300, 32)).tap { name = 'tile' },
    PathObjects.createDetectionObject(ROIs.createEllipseROI(60, 300, 10, 10, plane)).tap { name = 'spot' },
]
loose[1].description = 'Two\nlines'
loose[1].measurementList.put('Precise', 16777217.1d)
loose[1].measurementList.put('Endless', Double.NEGATIVE_INFINITY)
hierarchy.addObjects(loose)
imageData.setProperty('set aside', annotation('not in the hierarchy', box(0, 0, 5)))

def folder = new File(args[0])
PathIO.writeImageData(new File(folder, 'data.qpdata'), imageData)
PathIO.exportObjectsAsGeoJSON(new File(folder, 'objects.geojson'), hierarchy.getAllObjects(false))
hierarchy.addObject(annotation('upstairs', ROIs.createRectangleROI(0, 0, 9, 9, ImagePlane.getPlane(2, 1))))
PathIO.writeImageData(new File(folder, 'planes.qpdata'), imageData)
