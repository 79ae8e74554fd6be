// Trains a random forest on the cells that your classified annotations or points mark, and saves it in the project.
// The cells' own classes are never used as labels, since they may be predictions.

def settings = [
    name: 'cells',
    classes: [],           // the annotation classes to learn; none is all but Tissue and those that end in *
    measurements: [],      // none is all that every marked cell has, except those that qpbridge wrote
    whole_project: false,  // true also learns from the saved objects of all other images: run it on one image
    overwrite: false,      // whether to replace a saved classifier of this name
    trees: 50,
]

import com.google.gson.Gson
import org.bytedeco.opencv.global.opencv_core
import org.bytedeco.opencv.opencv_core.Mat
import org.bytedeco.opencv.opencv_ml.RTrees
import qupath.lib.objects.PathCellObject
import qupath.lib.objects.PathObjectFilter
import qupath.lib.objects.PathObjectTools
import qupath.lib.scripting.QP
import qupath.opencv.ml.OpenCVClassifiers
import qupath.opencv.ml.objects.OpenCVMLClassifier
import qupath.opencv.ml.objects.features.FeatureExtractors

String train(imageData, Map settings) {
    def project = QP.getProject()
    if (!project)
        throw new IllegalStateException('Open a project, where the classifier can be saved.')
    if (!(settings.name ==~ /(?U)\w[\w .+-]*/))
        throw new IllegalArgumentException("'$settings.name' cannot name a file. Use letters, digits and spaces.")
    if (!settings.overwrite && project.objectClassifiers.names.any { it.equalsIgnoreCase(settings.name) })
        throw new IllegalArgumentException("The project has a classifier '$settings.name' already. Choose another name, or set overwrite.")
    def others = settings.whole_project ? project.imageList.findAll { it != QP.getProjectEntry() && it.hasImageData() } : []
    def marks = markedCells(imageData.hierarchy, settings.classes) + others.collectMany { markedCells(it.readHierarchy(), settings.classes) }
    def (examples, disputed) = marks.split { it.classes.size() == 1 }
    def classes = examples.collect { it.classes.first() }.toSet().sort { it.toString() }
    if (classes.size() < 2 || classes.size() < settings.classes.size())
        throw new IllegalStateException("Cells are marked for: ${classes.join(', ') ?: 'no class'}. " +
            'Mark cells of each class, and of two at least, with classified annotations or points.')

    def complete = { name -> examples.every { Double.isFinite(it.values.getOrDefault(name, Double.NaN) as double) } }
    List names = settings.measurements ?: examples[0].values.keySet().findAll { !it.startsWith('qpbridge: ') && complete(it) }.toList()
    if (!names || !names.every(complete))
        throw new IllegalArgumentException("Not every marked cell has: ${names.findAll { !complete(it) }.join(', ') ?: 'any one measurement'}.")
    def samples = new Mat(examples.size(), names.size(), opencv_core.CV_32FC1)
    def targets = new Mat(examples.size(), 1, opencv_core.CV_32SC1)
    samples.createBuffer().put(examples.collectMany { example -> names.collect { example.values[it] } } as float[])
    targets.createBuffer().put(examples.collect { classes.indexOf(it.classes.first()) } as int[])

    def model = OpenCVClassifiers.createStatModel(RTrees)
    model.parameterList.parameters.with { maxTrees.value = settings.trees as int; minSampleCount.value = 2 }
    opencv_core.setRNGSeed(1)
    model.train(model.createTrainData(samples, targets, null, false))
    def features = FeatureExtractors.createMeasurementListFeatureExtractor(names)
    project.objectClassifiers.put(settings.name, OpenCVMLClassifier.create(model, PathObjectFilter.CELLS, features, classes))
    return "Saved '$settings.name', from ${names.size()} measurements of " +
        examples.countBy { it.classes.first().toString() }.sort().collect { "$it.value $it.key" }.join(', ') + ' cells.' +
        (disputed ? " Left out ${disputed.size()} cells that were marked with two classes." : '')
}

// Each marked cell's measurements and classes, in an order that does not change between runs.
List markedCells(hierarchy, List wanted) {
    def marks = [:].withDefault { [] as Set }
    for (annotation in hierarchy.annotationObjects) {
        String name = annotation.pathClass?.toString()
        boolean forDisplay = annotation.ID.toString().contains('-8d15-91a7-')  // qpbridge's heat maps and clusters
        if (forDisplay || (wanted ? !(name in wanted) : !name || name == 'Tissue' || name.endsWith('*')))
            continue
        def roi = annotation.ROI
        def cells = !roi.isPoint() ? hierarchy.getObjectsForROI(PathCellObject, roi) :
            roi.allPoints.collectMany { PathObjectTools.getObjectsForLocation(hierarchy, it.x, it.y, roi.z, roi.t, -1d) }
        cells.findAll { it.isCell() }.each { marks[it] << annotation.pathClass }
    }
    return marks.keySet().sort { a, b -> a.ROI.centroidX <=> b.ROI.centroidX ?: a.ROI.centroidY <=> b.ROI.centroidY }
        .collect { [values: new LinkedHashMap(it.measurements), classes: marks[it]] }
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'train_classifier', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: train(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
