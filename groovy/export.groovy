// Writes the image's objects as GeoJSON, and as a table that gives each object's core, case and parent.
// Numbers are in full and with a decimal point, whatever the locale.

def settings = [
    folder: 'export',  // from the project's folder; an earlier export of this image there is replaced
    geojson: true,
    table: true,
]

import com.google.gson.Gson
import java.nio.file.Files
import java.nio.file.StandardCopyOption
import qupath.lib.io.PathIO
import qupath.lib.objects.PathObjectTools
import qupath.lib.scripting.QP

String export(imageData, Map settings) {
    def entry = QP.getProjectEntry()
    def folder = new File(settings.folder)
    if (!folder.isAbsolute() && !entry)
        throw new IllegalArgumentException('Open a project, or give the full path of the folder.')
    folder = folder.isAbsolute() ? folder : new File(QP.buildPathInProject(), folder.path)
    folder.mkdirs()
    String image = entry?.imageName ?: imageData.server.metadata.name
    def safe = { it.replaceAll(/(?Ui)[^\w .+-]|^[.-]|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))/, '_') }
    boolean shared = entry && QP.getProject().imageList.count { safe(it.imageName).equalsIgnoreCase(safe(image)) } > 1
    String stem = safe(image) + (shared ? " ($entry.ID)" : '')
    def objects = imageData.hierarchy.getFlattenedObjectList(null).findAll { !it.isRootObject() }
    if (settings.geojson)
        replace(new File(folder, stem + '.geojson')) { PathIO.exportObjectsAsGeoJSON(it, objects, PathIO.GeoJsonExportOptions.FEATURE_COLLECTION) }
    if (settings.table)
        replace(new File(folder, stem + '.tsv')) { stream -> stream.withWriter('UTF-8') { writeTable(it, image, objects, imageData.hierarchy.TMAGrid) } }
    return "${objects.size()} objects to ${new File(folder, stem)}."
}

void writeTable(Writer out, String image, List objects, grid) {
    def names = objects.collectMany([] as LinkedHashSet) { it.measurements.keySet() }.toList()
    def fixed = ['Image', 'Object ID', 'Object type', 'Name', 'Classification', 'Parent ID', 'TMA core', 'Case ID', 'Centroid X px', 'Centroid Y px']
    out << (fixed + names*.replaceAll('[\u00B5\u03BC]', 'u')).collect { text(it) }.join('\t') << '\n'
    for (object in objects) {
        def roi = PathObjectTools.getROI(object, true)
        def core = PathObjectTools.getAncestorTMACore(object) ?: grid?.TMACoreList?.find { it.ROI.contains(roi.centroidX, roi.centroidY) }
        def type = object.isTMACore() ? 'TMA core' : object.isCell() ? 'Cell' : object.isTile() ? 'Tile' : object.isDetection() ? 'Detection' : 'Annotation'
        def labels = [image, object.ID, type, object.name, object.pathClass, object.parent.isRootObject() ? null : object.parent.ID, core?.name, core?.caseID]
        def values = [roi.centroidX, roi.centroidY] + names.collect { object.measurementList.get(it) }
        out << (labels.collect { text(it) } + values.collect { it.isNaN() ? '' : it.toString() }).join('\t') << '\n'
    }
}

// A spreadsheet would run text that starts like a formula.
String text(value) {
    def plain = (value?.toString() ?: '').replaceFirst(/^[=+\-@]/, '\'$0')
    return plain =~ /["\t\r\n]/ ? '"' + plain.replace('"', '""') + '"' : plain
}

// A run that is cut short leaves the earlier file whole.
void replace(File file, Closure write) {
    def partial = new File(file.path + '.partial')
    partial.withOutputStream(write)
    Files.move(partial.toPath(), file.toPath(), StandardCopyOption.ATOMIC_MOVE)
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'export', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: export(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
