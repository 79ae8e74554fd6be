// Classes the cells with one of the project's saved object classifiers. Their earlier classes are replaced.

def settings = [
    name: 'cells',
]

import com.google.gson.Gson
import qupath.lib.scripting.QP

String classify(imageData, Map settings) {
    def saved = QP.getProject()?.objectClassifiers
    if (!saved?.contains(settings.name))
        throw new IllegalArgumentException("The project has no object classifier '$settings.name'. It has: ${saved?.names?.join(', ') ?: 'none'}.")
    def classifier = QP.loadObjectClassifier(settings.name)
    def cells = classifier.getCompatibleObjects(imageData)
    if (!cells)
        throw new IllegalStateException("There are no objects that '$settings.name' can classify. Detect cells first.")

    // QuPath would classify them regardless, with made-up values for what is not measured.
    def (measured, unmeasured) = cells.split { cell -> !classifier.getMissingFeatures(imageData, [cell]).any { it.value } }
    if (!measured)
        throw new IllegalStateException("The classifier '$settings.name' needs measurements that the cells lack, such as " +
            "${classifier.getMissingFeatures(imageData, cells).keySet().take(3).join(', ')}. Detect them as its training cells were.")
    classifier.classifyObjects(imageData, measured, true)
    unmeasured*.resetPathClass()
    imageData.hierarchy.fireObjectClassificationsChangedEvent(this, cells)
    return cells.countBy { it.pathClass?.toString() ?: 'unclassified' }.sort().collect { "$it.value $it.key" }.join(', ') + '.' +
        (unmeasured ? " ${unmeasured.size()} lack a measurement that the classifier needs." : '')
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'apply_classifier', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: classify(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
