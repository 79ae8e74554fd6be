// Goes to the next region that a study ranked for review, on any of the project's images, and says why it is there.
// Run it again for the one after. It changes no object: make your corrections, save, and run the study again.

def settings = [
    folder: null,  // the `qupath` folder of a run; null looks beside the project, then asks
    errors: true,  // false leaves out confident errors, so that the script shows no prediction or outcome
    rank: null,  // go to this rank of review.csv instead
]

import com.google.gson.Gson
import com.google.gson.JsonParseException
import qupath.fx.utils.FXUtils
import qupath.lib.gui.QuPathGUI
import qupath.lib.scripting.QP

String review(imageData, Map settings) {
    if (binding.variables['qupath.script.batchIndex'])
        return 'The run for the first image covers the whole project.'
    def project = QP.getProject(), window = QuPathGUI.getInstance()
    if (!project)
        throw new IllegalStateException('Open the project of the study.')
    def progressFile = new File(QP.buildPathInProject('qpbridge-review.json'))
    Map progress = read(progressFile) ?: [format: 1, seen: []]
    File queue = findQueue(settings.folder, progress, window)
    List stops = stopsIn(queue, project, settings.errors)
    Map stop = next(stops, progress.seen, settings.rank)
    String message = stops ? "You have seen all ${stops.size()} regions. Save, and run the study again; or run this to start over." :
        'No region needs a look.'
    if (stop) {
        def entry = entryOf(stop, project)
        progress.seen = (progress.seen + key(stop)).unique()
        message = "Rank ${stop.rank as int}, $stop.region on $entry.imageName. " +
            stop.findings.collect { "${it.kind.capitalize()}: $it.reason. " }.join() +
            "${stops.count { !progress.seen.contains(key(it)) }} more to see."
        if (window)
            show(window, entry, stop)
        else if (imageData && project.getEntry(imageData) == entry)
            select(imageData.hierarchy, stop)
    } else
        progress.seen = []
    if (window)
        qupath.fx.dialogs.Dialogs.showInfoNotification('Review', message)
    progressFile.setText(new Gson().toJson(progress), 'UTF-8')
    return message
}

File findQueue(String folder, Map progress, window) {
    def base = new File(QP.buildPathInProject())
    def places = folder ? [folder] : [progress.folder, '../results/qupath', 'results/qupath'].findAll()
    def queue = places.collect { base.toPath().resolve(it).resolve('review.json').toFile() }.find { it.isFile() }
    if (!queue && !folder && window) {
        progress.folder = qupath.fx.dialogs.FileChoosers.promptForDirectory("Choose the qupath folder of the study's results", base)?.path
        queue = progress.folder ? new File(progress.folder, 'review.json') : null
    }
    if (!queue?.isFile())
        throw new FileNotFoundException('No review.json was found. Run the study, and give the qupath folder of its results as `folder`.')
    return queue
}

Map read(File file) {
    try {
        Map content = file.isFile() ? new Gson().fromJson(file.getText('UTF-8'), Map) : null
        return content?.format == 1 ? content : null
    } catch (JsonParseException ignored) {
        return null
    }
}

// Without those whose image has left the project.
List stopsIn(File queue, project, boolean errors) {
    List stops = read(queue)?.stops
    if (stops == null)
        throw new IOException("$queue is damaged, or from another version of qpbridge. Run the study again.")
    List here = stops.findAll { entryOf(it, project) }
    if (stops && !here)
        throw new IllegalStateException("$queue names no image of this project. Give the right `folder`, or run the study again.")
    return here.collect { stop -> stop + [findings: stop.findings.findAll { errors || it.kind != 'confident error' }] }.findAll { it.findings }
}

Map next(List stops, List seen, rank) {
    Map stop = stops.find { rank == null ? !seen.contains(key(it)) : it.rank == rank }
    if (!stop && rank != null)
        throw new IllegalArgumentException("No region of this project has rank $rank.")
    return stop
}

// After another run of the study, a region comes up again only for a new kind of reason.
String key(Map stop) {
    return [stop.entry, stop.region, *stop.findings*.kind].join('\t')
}

def entryOf(Map stop, project) {
    return project.imageList.find { it.ID == stop.entry && it.originalImageName == stop.image }
}

// Returns the left, top, right and bottom to show; null for the whole image. The object is absent before write-back.
List select(hierarchy, Map stop) {
    def regions = (hierarchy.getTMAGrid()?.TMACoreList ?: []) + hierarchy.annotationObjects
    def object = regions.find { it.ID.toString() == stop.object_id }
    hierarchy.selectionModel.setSelectedObject(object)
    def roi = object?.ROI
    return roi ? [roi.boundsX, roi.boundsY, roi.boundsX + roi.boundsWidth, roi.boundsY + roi.boundsHeight] : stop.bounds
}

void show(window, entry, Map stop) {
    // QuPath first offers to save the open image, which the user may cancel.
    boolean opened = FXUtils.callOnApplicationThread {
        window.openImageEntry(entry)
        def viewer = window.viewer
        if (!viewer.imageData || window.project.getEntry(viewer.imageData) != entry)
            return false
        List box = select(viewer.hierarchy, stop) ?: [0, 0, viewer.serverWidth, viewer.serverHeight]
        double left = box[0], top = box[1], right = box[2], bottom = box[3]
        viewer.setDownsampleFactor(1.1d * Math.max((right - left) / viewer.view.width, (bottom - top) / viewer.view.height))
        viewer.setCenterPixelLocation((left + right) / 2d, (top + bottom) / 2d)
        return true
    }
    if (!opened)
        throw new IllegalStateException("$entry.imageName was not opened, so this region is still the next.")
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'review', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: review(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
