// Outlines the tissue in each core, else in each top-level annotation, else in the whole image, as one
// annotation of class Tissue. Cells stay as they are, and so does a Tissue annotation that you drew or changed.

def settings = [
    classifier: null,      // the name of a saved pixel classifier, to use instead of the threshold
    tissue_classes: [],    // its classes that are tissue; needed if it has more than one
    threshold: 0.04,       // optical density above that of the glass, which estimate_stains measures
    pixel_size_um: 2,      // the resolution of the threshold
    sigma_um: 4,           // smoothing of the outline
    min_area_um2: 1000,
    min_hole_um2: 500,
]

import com.google.gson.Gson
import org.locationtech.jts.operation.union.UnaryUnionOp
import qupath.lib.images.servers.ColorTransforms
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.GeometryTools
import qupath.lib.scripting.QP
import qupath.opencv.ml.pixel.PixelClassifierTools
import qupath.opencv.ml.pixel.PixelClassifiers
import qupath.opencv.ops.ImageOps

String findTissue(imageData, Map settings) {
    def hierarchy = imageData.hierarchy
    def calibration = imageData.server.pixelCalibration
    if (!calibration.hasPixelSizeMicrons())
        throw new IllegalArgumentException('The image has no pixel size. Set it first.')
    def tissue = PathClass.fromString('Tissue')
    def classifier = settings.classifier ? saved(settings.classifier) : thresholder(imageData, settings, tissue)
    def labels = tissueLabels(classifier, settings.classifier ? settings.tissue_classes : [])
    def predictions = PixelClassifierTools.createPixelClassificationServer(imageData, classifier)
    double pixelArea = calibration.pixelWidthMicrons * calibration.pixelHeightMicrons

    def key = { 'qpbridge.tissue.' + it.ID }
    def fingerprint = { it.ROI.with { [getArea(), centroidX, centroidY].collect { Math.round(10 * it) } }.toString() + it.name }
    def outlinesIn = { it.childObjects.findAll { child -> child.isAnnotation() && child.pathClass == tissue } }
    def drawn = hierarchy.annotationObjects.findAll { it.pathClass == tissue && imageData.getProperty(key(it)) != fingerprint(it) }
    def regions = hierarchy.TMAGrid?.nCores() ? hierarchy.TMAGrid.TMACoreList.findAll { !it.missing } :
        hierarchy.rootObject.childObjects.findAll {
            it.isAnnotation() && it.ROI.isArea() && !(it.pathClass?.name in ['Tissue', 'Ignore*'])
        } ?: [hierarchy.rootObject]
    def (kept, open) = regions.split { region ->
        drawn.any { it.parent == region || !region.ROI || region.ROI.geometry.contains(it.ROI.geometry.interiorPoint) }
    }
    def shapes = open.collect { region ->
        def pieces = PixelClassifierTools.createObjectsFromPixelClassifier(predictions, labels, region.ROI, PathObjects::createAnnotationObject, 0d, 0d, false)
        def whole = pieces ? UnaryUnionOp.union(pieces*.ROI*.geometry) : null
        whole ? GeometryTools.refineAreas(whole, settings.min_area_um2 / pixelArea, settings.min_hole_um2 / pixelArea) : null
    }
    if (!kept && !shapes.any { it?.area })
        throw new IllegalStateException('Found no tissue. Check the threshold or the classifier, and the pixel size.')

    [open, shapes].transpose().each { region, shape ->
        def earlier = outlinesIn(region).find()
        if (!shape?.area) {
            if (earlier)
                hierarchy.removeObject(earlier, true)
            return
        }
        def roi = GeometryTools.geometryToROI(shape, ImagePlane.defaultPlane)
        def outline = earlier ?: PathObjects.createAnnotationObject(roi, tissue)
        outline.setROI(roi)
        outline.locked = true
        region.addChildObject(outline)
        outline.measurementList.put('qpbridge: Tissue fraction', roi.getArea() / (region.ROI?.getArea() ?: imageData.server.with { 1d * width * height }))
        imageData.setProperty(key(outline), fingerprint(outline))
    }
    hierarchy.fireHierarchyChangedEvent(this)
    def empty = open.findAll { !outlinesIn(it) }
    return "Tissue in ${open.size() - empty.size()} regions." +
        (empty ? " None in: ${empty*.displayedName.join(', ')}." : '') +
        (kept ? " Kept the outline that was drawn or changed in: ${kept*.displayedName.join(', ')}." : '')
}

def saved(String name) {
    def classifiers = QP.getProject()?.pixelClassifiers
    if (!classifiers?.contains(name))
        throw new IllegalArgumentException("The project has no pixel classifier '$name'. It has: ${classifiers?.names?.join(', ') ?: 'none'}.")
    return QP.loadPixelClassifier(name)
}

def thresholder(imageData, Map settings, tissue) {
    def stains = imageData.colorDeconvolutionStains
    if (!imageData.isBrightfield() || stains.name.endsWith('default'))
        throw new IllegalArgumentException('The colour of the glass is not known. Run estimate_stains first.')
    def calibration = imageData.server.pixelCalibration
    double downsample = Math.max(1, settings.pixel_size_um / calibration.averagedPixelSizeMicrons)
    double palest = (stains.maxRed + stains.maxGreen + stains.maxBlue) / 3 * Math.pow(10, -settings.threshold)
    // Darker than glass but not black, which is unscanned; then a vote among the neighbours.
    def op = ImageOps.buildImageDataOp(ColorTransforms.createMeanChannelTransform()).appendOps(
        ImageOps.Core.splitSubtract(ImageOps.Threshold.threshold(15d), ImageOps.Threshold.threshold(palest)),
        ImageOps.Filters.gaussianBlur(Math.max(0.1, settings.sigma_um / calibration.averagedPixelSizeMicrons / downsample)),
        ImageOps.Threshold.threshold(0.5d))
    return PixelClassifiers.createClassifier(op, calibration.createScaledInstance(downsample, downsample),
        [0: PathClass.fromString('Ignore*'), 1: tissue])
}

Map tissueLabels(classifier, List wanted) {
    def all = classifier.metadata.classificationLabels.findAll { it.value?.name }
    def labels = all.findAll { wanted ? it.value.toString() in wanted : it.value.name != 'Ignore*' }
    if (labels.values().toSet().size() != (wanted.size() ?: 1))
        throw new IllegalArgumentException("Set tissue_classes to some of the classifier's classes: ${all.values().join(', ')}.")
    return labels
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'find_tissue', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: findTissue(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
