// Detects cells with QuPath's watershed, and on H-DAB classes them as positive or negative.
// It works in the cores, else in the top-level annotations, else in the whole image.

def settings = [
    within_class: null,          // detect in the annotations of this class instead, such as 'Tissue'
    pixel_size_um: 0.5,          // the resolution to work at
    threshold: 0.1,              // optical density of a nucleus above its surroundings
    background_radius_um: 8,
    median_radius_um: 0,
    sigma_um: 1.5,
    min_area_um2: 10,
    max_area_um2: 400,
    cell_expansion_um: 5,
    nuclei_may_be_brown: true,   // false finds nuclei by haematoxylin alone, for a cytoplasmic or membrane marker
    dab_compartment: 'nucleus',  // or 'cytoplasm', 'membrane', 'cell'
    dab_thresholds: [0.2],       // three give 1+, 2+ and 3+; none leaves the cells unclassified
]

import ch.qos.logback.classic.Level
import ch.qos.logback.core.read.ListAppender
import com.google.gson.Gson
import org.locationtech.jts.geom.prep.PreparedGeometryFactory
import org.slf4j.LoggerFactory
import qupath.lib.analysis.features.ObjectMeasurements
import qupath.lib.images.ImageData
import qupath.lib.images.servers.TransformedServerBuilder
import qupath.lib.objects.PathDetectionObject
import qupath.lib.objects.PathObjectTools
import qupath.lib.objects.PathObjects
import qupath.lib.regions.ImageRegion
import qupath.lib.roi.ROIs
import qupath.lib.scripting.QP

String detect(imageData, Map settings) {
    fillRegions(imageData, settings) { outlines ->
        // The plugin deletes all that its regions hold, so it gets empty stand-ins in a hierarchy of their own.
        def apart = new ImageData(imageData.server, imageData.imageType)
        apart.colorDeconvolutionStains = imageData.colorDeconvolutionStains
        def standIns = outlines.collect { PathObjects.createAnnotationObject(it) }
        apart.hierarchy.addObjects(standIns)
        apart.hierarchy.selectionModel.setSelectedObjects(standIns, null)
        // DAB hides the haematoxylin of a positive nucleus, so H-DAB needs the sum of the optical densities.
        boolean bySum = apart.colorDeconvolutionStains.isH_DAB() && settings.nuclei_may_be_brown
        boolean finished = QP.runPlugin('qupath.imagej.detect.cells.WatershedCellDetection', apart, [
            detectionImageBrightfield: bySum ? 'Optical density sum' : 'Hematoxylin OD',
            requestedPixelSizeMicrons: settings.pixel_size_um,
            threshold: settings.threshold,
            backgroundRadiusMicrons: settings.background_radius_um,
            medianRadiusMicrons: settings.median_radius_um,
            sigmaMicrons: settings.sigma_um,
            minAreaMicrons: settings.min_area_um2,
            maxAreaMicrons: settings.max_area_um2,
            cellExpansionMicrons: settings.cell_expansion_um,
        ])
        if (!finished || apart.hierarchy.tileObjects)
            throw new IllegalStateException("QuPath's cell detection did not finish. Its log has the cause.")
        standIns.collect { it.childObjects.toList() }
    }
}

// From here to the status log, watershed.groovy and stardist.groovy are the same.

// `detector` turns a list of outlines into a list of cells for each. Nothing changes unless it succeeds.
String fillRegions(imageData, Map settings, Closure detector) {
    def hierarchy = imageData.hierarchy
    if (!imageData.server.pixelCalibration.hasPixelSizeMicrons())
        throw new IllegalArgumentException('The image has no pixel size. Set it first.')
    if (!imageData.isBrightfield())
        throw new IllegalArgumentException('The image has no brightfield stains. Run estimate_stains first.')
    if (!(settings.cell_expansion_um > 0))
        throw new IllegalArgumentException('cell_expansion_um must be above 0.')
    if (!(settings.dab_compartment in ['nucleus', 'cytoplasm', 'membrane', 'cell']) || settings.dab_thresholds.size() > 3)
        throw new IllegalArgumentException("dab_compartment must be 'nucleus', 'cytoplasm', 'membrane' or 'cell', with up to three dab_thresholds.")
    def regions = regionsOf(hierarchy, settings.within_class)
    def outline = { it.ROI ?: ROIs.createRectangleROI(ImageRegion.createInstance(0, 0, imageData.server.width, imageData.server.height, 0, 0)) }

    // Only cells that are just as a detection script left them may be replaced.
    def cellsOf = { it.childObjects.findAll { child -> child.isCell() } }
    def key = { 'qpbridge.cells.' + (it.isRootObject() ? 'image' : it.ID) }
    def fingerprint = { cellsOf(it).sum(0L) { cell -> "$cell.ID $cell.pathClass $cell.name ${cell.nChildObjects()}".toString().hashCode() }.toString() }
    def ours = regions.findAll { imageData.getProperty(key(it)) == fingerprint(it) }.collectMany(cellsOf).toSet()
    boolean anyOthers = hierarchy.detectionObjects.any { !it.isTile() && !(it in ours) }
    def (kept, open) = regions.split { anyOthers && hierarchy.getObjectsForROI(PathDetectionObject, outline(it)).any { !it.isTile() && !(it in ours) } }
    if (!open)
        return 'Every region holds cells that were made or changed by other means. Delete them to detect again.'

    open.sort { outline(it).getArea() }
    def (found, warnings) = watched { detector(open.collect(outline)) }
    if (!found.any())
        throw new IllegalStateException('Found no cells. Check the stains, the pixel size and the threshold.')
    def taken = kept.collect { PreparedGeometryFactory.prepare(outline(it).geometry) }
    [open, found].transpose().each { region, cells ->
        def shape = PreparedGeometryFactory.prepare(outline(region).geometry)
        // Where regions overlap, a cell goes to the smallest, unless each region is to be measured alone.
        for (other in binding.variables.independentRegions ? [] : taken.findAll { shape.intersects(it.geometry) })
            cells = cells.findAll { !other.contains(it.nucleusROI.geometry.centroid) }
        taken << shape
        if (imageData.colorDeconvolutionStains.isH_DAB())
            scoreDab(imageData, cells, settings)
        region.removeChildObjects(cellsOf(region).findAll { it in ours })
        region.addChildObjects(cells)
        imageData.setProperty(key(region), fingerprint(region))
    }
    hierarchy.fireHierarchyChangedEvent(this)
    def empty = open.findAll { !cellsOf(it) }
    return "${open.sum { cellsOf(it).size() }} cells in ${open.size()} regions." +
        (warnings ? " ${warnings.size()} warnings, first: ${warnings[0]}." : '') +
        (empty ? " No cells in: ${empty*.displayedName.join(', ')}." : '') +
        (kept ? " Kept the cells that were made or changed by other means in: ${kept*.displayedName.join(', ')}." : '')
}

// The detectors log a tile or an outline that failed, and carry on without it. Returns the result and the warnings.
List watched(Closure work) {
    def (logger, logged) = [LoggerFactory.getLogger('qupath'), new ListAppender()]
    logged.start()
    logger.addAppender(logged)
    try {
        def result = work()
        def error = logged.list.find { it.level == Level.ERROR }
        if (error)
            throw new IllegalStateException("$error.formattedMessage (${error.throwableProxy?.message}). Check that the slide is whole.")
        return [result, logged.list.findAll { it.level == Level.WARN }*.formattedMessage]
    } finally {
        logger.detachAppender(logged)
    }
}

List regionsOf(hierarchy, String className) {
    def areas = hierarchy.annotationObjects.findAll { it.ROI.isArea() }
    def regions = className ? areas.findAll { it.pathClass?.toString() == className } :
        hierarchy.TMAGrid?.nCores() ? hierarchy.TMAGrid.TMACoreList.findAll { !it.missing } :
        areas.findAll { it.parent.isRootObject() && it.pathClass?.name != 'Ignore*' } ?: [hierarchy.rootObject]
    if (!regions)
        throw new IllegalArgumentException(className ? "No annotation has the class '$className'." : 'Every core is marked as missing.')
    return regions.toList()
}

// Gives the mean DAB one name, whatever the detector and the version of QuPath, and classes the cells by it.
void scoreDab(imageData, List cells, Map settings) {
    def stains = imageData.colorDeconvolutionStains
    def dab = new TransformedServerBuilder(imageData.server).deconvolveStains(stains, 2).build()
    double downsample = Math.max(1, settings.pixel_size_um / imageData.server.pixelCalibration.averagedPixelSizeMicrons)
    for (cell in cells) {
        def copy = PathObjects.createCellObject(cell.ROI, cell.nucleusROI, null, null)
        ObjectMeasurements.addIntensityMeasurements(dab, copy, downsample, [ObjectMeasurements.Measurements.MEAN], ObjectMeasurements.Compartments.values().toList())
        for (part in ['Nucleus', 'Cytoplasm', 'Membrane', 'Cell'])
            cell.measurements.putIfAbsent(part + ': DAB OD mean', copy.measurements.findResult(Double.NaN) { it.key.contains(part) ? it.value : null })
        cell.measurementList.close()
    }
    if (settings.dab_thresholds)
        PathObjectTools.setIntensityClassifications(cells, settings.dab_compartment.capitalize() + ': DAB OD mean', settings.dab_thresholds as double[])
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'watershed', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: detect(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
