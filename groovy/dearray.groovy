// Finds the grid of TMA cores with QuPath's dearrayer, and checks it. A grid that is there already is kept.

def settings = [
    core_diameter_mm: 1.0,
    core_diameter_px: null,  // used instead, if given; for a slide with no pixel size
    rows: null,              // the size that the grid must have; null accepts any evenly spaced grid
    columns: null,
    stray_cores: 0,          // how many cores may lie outside those rows and columns, such as markers
    row_labels: null,        // from the top, such as 'J-A' or 'A B D'; null is A, B, C...
    column_labels: null,     // from the left; null is 1, 2, 3...
    min_tissue_percent: 5,   // a core with less is marked as missing
    margin_percent: 5,       // added to the diameter
]

import com.google.gson.Gson
import ij.gui.OvalRoi
import ij.plugin.filter.RankFilters
import ij.process.Blitter
import ij.process.ColorProcessor
import qupath.imagej.detect.dearray.TMADearrayer
import qupath.lib.objects.PathObjectTools
import qupath.lib.objects.PathObjects
import qupath.lib.objects.hierarchy.DefaultTMAGrid
import qupath.lib.scripting.QP

String dearray(imageData, Map settings) {
    def server = imageData.server
    def existing = imageData.hierarchy.TMAGrid
    if (existing?.nCores()) {
        checkSize(existing.gridHeight, existing.gridWidth, settings, 'Correct the grid, or delete it to start again.')
        return 'Kept the existing grid. ' + summary(existing, server)
    }
    if (!server.isRGB())
        throw new IllegalArgumentException('This is not a brightfield RGB image. Use TMA > TMA dearrayer instead.')
    if (!settings.core_diameter_px && !server.pixelCalibration.hasPixelSizeMicrons())
        throw new IllegalArgumentException('The image has no pixel size. Set one, or give core_diameter_px.')
    double diameter = settings.core_diameter_px ?:
        1000 * settings.core_diameter_mm / server.pixelCalibration.averagedPixelSizeMicrons
    if (!(Math.max(server.width, server.height) / 200 < diameter && diameter < Math.min(server.width, server.height)))
        throw new IllegalArgumentException("Cores of ${Math.round(diameter)} px do not suit an image of " +
            "$server.width x $server.height px. Check the core diameter, which is in mm, and the pixel size.")

    // The dialog works at 25 um/px, where it fails on cores of 0.6 mm and less. Here every core is 48 px across.
    double downsample = diameter / 48
    def mask = TMADearrayer.makeBinaryImage(overview(server, downsample), 48d, null, false)
    def centres = fit(mask, 200, 200)
    def advice = 'Check the core diameter and the pixel size, or draw the grid by hand in QuPath.'
    if (centres.flatten().size() < 2 || median(centres.flatten().collect { rimShare(mask, it) }) > 0.6)
        throw new IllegalStateException("Found no grid of cores of this diameter. $advice")
    if (settings.stray_cores) {
        def present = { grid -> grid.flatten().count { 100 * tissueShare(mask, it, 48) >= settings.min_tissue_percent } }
        def fewer = fit(mask, (settings.rows ?: 200) as int, (settings.columns ?: 200) as int)
        if (present(centres) - present(fewer) <= settings.stray_cores)
            centres = fewer
    }
    checkSize(centres.size(), centres[0].size(), settings, advice)
    if (!settings.rows && hasGap(centres.transpose()) || !settings.columns && hasGap(centres))
        throw new IllegalStateException("Found ${centres.size()} rows and ${centres[0].size()} columns with a gap " +
            'between them, where a whole line of cores may be lost. If that size is right, give rows and columns.')
    if (!(settings.rows && settings.columns) && shareOutside(mask, centres.flatten()) > 0.15)
        throw new IllegalStateException("Found ${centres.size()} rows and ${centres[0].size()} columns, but much tissue " +
            "lies outside them. If that size is right, give rows and columns. $advice")

    def rows = labels(settings.row_labels, centres.size()) { letters(it) }
    def columns = labels(settings.column_labels, centres[0].size()) { it + 1 }
    def cores = [centres.flatten(), [columns, rows].combinations()].transpose().collect { centre, label ->
        def core = PathObjects.createTMACoreObject(centre.x * downsample, centre.y * downsample,
            diameter * (1 + settings.margin_percent / 100d), 100 * tissueShare(mask, centre, 48) < settings.min_tissue_percent)
        core.name = label.reverse().join('-')
        core
    }
    imageData.hierarchy.setTMAGrid(DefaultTMAGrid.create(cores, columns.size()))
    return summary(imageData.hierarchy.TMAGrid, server)
}

// In grey, with black unscanned areas painted like glass, since they would pass for tissue.
def overview(server, double downsample) {
    def grey = new ColorProcessor(server.readRegion(downsample, 0, 0, server.width, server.height)).convertToByteProcessor(false)
    def counts = grey.histogram
    def scanned = grey.duplicate()
    scanned.threshold(15)
    new RankFilters().rank(scanned, 2d, RankFilters.MIN)
    grey.copyBits(scanned, 0, 0, Blitter.AND)
    scanned.invert()
    scanned.max((128..255).max { counts[it] } as double)
    grey.copyBits(scanned, 0, 0, Blitter.OR)
    return grey
}

// The centres in each row. Given too few rows or columns, QuPath silently keeps the fullest.
List fit(mask, int mostRows, int mostColumns) {
    def grid = TMADearrayer.detectTMACoresFromBinary(mask, 48d, mostColumns, mostRows, null)
    def points = grid?.polyGrid
    return points?.npoints ? (0..<points.npoints).collect { new java.awt.Point(points.xpoints[it], points.ypoints[it]) }
        .collate(grid.nHorizontal) : []
}

double tissueShare(mask, centre, int diameter) {
    if (!new java.awt.Rectangle(mask.width, mask.height).contains(centre))
        return 0
    mask.setRoi(new OvalRoi(centre.x - diameter / 2d, centre.y - diameter / 2d, diameter as double, diameter as double))
    double share = mask.stats.mean / 255
    mask.resetRoi()
    return share
}

// The share of tissue in a thin ring around a core: high if the true cores are larger.
double rimShare(mask, centre) {
    (tissueShare(mask, centre, 56) * 56**2 - tissueShare(mask, centre, 52) * 52**2) / (56**2 - 52**2)
}

double shareOutside(mask, List centres) {
    def rest = mask.duplicate()
    rest.setValue(0)
    centres.each { rest.fillOval(it.x - 30 as int, it.y - 30 as int, 60, 60) }
    return rest.stats.mean / mask.stats.mean
}

boolean hasGap(List lines) {
    def steps = (1..<lines[0].size()).collect { i -> median(lines.collect { it[i].distance(it[i - 1]) }) }
    return steps && steps.max() > 1.6 * steps.min()
}

double median(List values) { values.toSorted()[values.size().intdiv(2)] }

String letters(int index) { (index < 26 ? '' : letters(index.intdiv(26) - 1)) + ('A'..'Z')[index % 26] }

List labels(String given, int count, Closure byDefault) {
    List names = given ? PathObjectTools.parseTMALabelString(given).toList() : (0..<count).collect(byDefault)
    if (names.size() != count || names.toSet().size() != count || '' in names)
        throw new IllegalArgumentException("The labels '$given' are not $count different labels, as the grid needs.")
    return names
}

void checkSize(int rows, int columns, Map settings, String advice) {
    if ((settings.rows ?: rows) != rows || (settings.columns ?: columns) != columns)
        throw new IllegalStateException("The grid has $rows rows and $columns columns, but " +
            "${settings.rows ?: rows} and ${settings.columns ?: columns} were expected. $advice")
}

String summary(grid, server) {
    def slide = new java.awt.Rectangle(server.width, server.height)
    def cut = grid.TMACoreList.findAll { core -> !core.ROI.with { slide.contains(boundsX, boundsY, boundsWidth, boundsHeight) } }
    return "$grid.gridHeight rows and $grid.gridWidth columns, ${grid.TMACoreList.count { it.missing }} missing." +
        (cut ? " Reaching beyond the image: ${cut*.name.join(', ')}." : '')
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'dearray', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: dearray(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
