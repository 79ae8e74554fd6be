// Detects cells with the StarDist extension, and on H-DAB classes them as positive or negative.
// It works in the cores, else in the top-level annotations, else in the whole image.

def settings = [
    model: 'he_heavy_augment.pb',  // a model for RGB images: its path, or its name in QuPath's user directory
    within_class: null,            // detect in the annotations of this class instead, such as 'Tissue'
    pixel_size_um: 0.5,            // the resolution to work at
    threshold: 0.5,                // the least probability of a nucleus
    low_percentile: 0.2,           // these two of each region are scaled to 0 and 1
    high_percentile: 99.8,
    tile_size_px: 1024,
    cell_expansion_um: 5,
    dab_compartment: 'nucleus',    // or 'cytoplasm', 'membrane', 'cell'
    dab_thresholds: [0.2],         // three give 1+, 2+ and 3+; none leaves the cells unclassified
]

import ch.qos.logback.classic.Level
import ch.qos.logback.core.read.ListAppender
import com.google.gson.Gson
import org.locationtech.jts.geom.prep.PreparedGeometryFactory
import org.slf4j.LoggerFactory
import qupath.lib.analysis.features.ObjectMeasurements
import qupath.lib.images.servers.TransformedServerBuilder
import qupath.lib.objects.PathDetectionObject
import qupath.lib.objects.PathObjectTools
import qupath.lib.objects.PathObjects
import qupath.lib.regions.ImageRegion
import qupath.lib.roi.ROIs
import qupath.lib.scripting.QP

String detect(imageData, Map settings) {
    def starDist
    try {
        // An import would fail before any line ran, with no word of the remedy.
        starDist = Class.forName('qupath.ext.stardist.StarDist2D', true, Thread.currentThread().contextClassLoader)
    } catch (ClassNotFoundException ignored) {
        throw new IllegalStateException('The StarDist extension is not installed. Get its jar from ' +
            'https://github.com/qupath/qupath-extension-stardist/releases and drag it onto QuPath.')
    }
    fillRegions(imageData, settings) { outlines ->
        // Scaling each tile alone would show the tiles' edges, and invent nuclei in bare glass.
        def scaling = starDist.imageNormalizationBuilder().useMask(true).perChannel(true)
            .percentiles(settings.low_percentile as double, settings.high_percentile as double).build()
        def builder = starDist.builder(settings.model as String)
            .threshold(settings.threshold as double)
            .pixelSize(settings.pixel_size_um as double)
            .tileSize(settings.tile_size_px as int)
            .cellExpansion(settings.cell_expansion_um as double)
            .measureShape().measureIntensity().includeProbability(true)
        builder = builder.respondsTo('preprocessGlobal') ? builder.preprocessGlobal(scaling) : builder.preprocess(scaling)
        // Given an outline rather than an object, it neither deletes the object's children nor hides a failure.
        builder.build().withCloseable { detector -> outlines.collect { detector.detectObjects(imageData, it) } }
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
def status = [format: 1, script: 'stardist', image: QP.getProjectEntry()?.imageName, ok: false]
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
