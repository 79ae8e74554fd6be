// Runs the jobs that qpbridge.qupath.headless describes, and writes a status record for each.

import ch.qos.logback.classic.Level
import ch.qos.logback.core.read.ListAppender
import com.google.gson.Gson
import com.google.gson.GsonBuilder
import com.google.gson.ToNumberPolicy
import java.awt.image.BufferedImage
import org.codehaus.groovy.runtime.InvokerHelper
import org.slf4j.LoggerFactory
import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.images.servers.ImageServers
import qupath.lib.images.servers.openslide.jna.OpenSlideLoader
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO
import qupath.lib.objects.hierarchy.DefaultTMAGrid
import qupath.lib.projects.ProjectIO
import qupath.lib.projects.Projects
import qupath.lib.scripting.QP

OpenSlideLoader.tryToLoadQuietly()  // 0.5 does so only in its window
def request = new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).create()
    .fromJson(new File(System.getenv('QPBRIDGE_REQUEST')).getText('UTF-8'), Map)
def compiler = new GroovyClassLoader(Thread.currentThread().contextClassLoader)
def compiled = { String path -> compiler.parseClass(new GroovyCodeSource(new File(path), 'UTF-8')) }.memoize()

// In many places, QuPath logs a failure and carries on.
def logged = new ListAppender()
logged.start()
LoggerFactory.getLogger('qupath').addAppender(logged)

for (job in request.jobs) {
    def status = [notes: [], step: null, error: null]
    def server
    try {
        if (job.slide && !new File(job.slide).exists())
            throw new FileNotFoundException("The slide $job.slide was not found. Restore it, or say where it is now.")
        def project = job.entry_id ? ProjectIO.loadProject(new File(job.project), BufferedImage) :
            Projects.createProject(new File(job.project), BufferedImage)
        def entry = job.entry_id ? project.imageList.find { it.ID == job.entry_id } : project.addImage(builderFor(job))
        entry.imageName = job.name
        if (job.entry_id && job.slide && entry.URIs.size() == 1)
            entry.updateURIs([(entry.URIs.first()): new File(job.slide).toURI()])
        if (entry.URIs.any { it.scheme != 'file' })
            throw new IOException('It is on a server, which qpbridge does not contact. Run the script in QuPath itself.')
        logged.list.clear()
        def imageData = entry.readImageData()
        failOnError(logged)  // else a damaged data file would pass for an image with no objects
        server = imageData.server  // a slide that cannot be opened is not the first step's fault
        if (job.pixel_size_um)
            QP.setPixelSizeMicrons(imageData, job.pixel_size_um[0], job.pixel_size_um[1], null)
        if (job.objects)
            addGiven(imageData.hierarchy, job.objects)
        QP.setBatchProjectAndImage(project, imageData)
        for (step in job.steps) {
            status.step = step.name
            LoggerFactory.getLogger('qpbridge').info('{}: {}', job.name, step.name)
            logged.list.clear()
            def variables = new Binding(overrides: step.settings, independentRegions: job.objects != null)
            def note = InvokerHelper.createScript(compiled(step.path), variables).run()
            failOnError(logged)
            status.notes << (note?.toString() ?: '')
        }
        status.step = null
        entry.saveImageData(imageData)
        project.syncChanges()
    } catch (Throwable error) {
        error.printStackTrace()
        status.error = explain(error)
    } finally {
        QP.resetBatchProjectAndImage()
        server?.close()
    }
    new File(job.status).setText(new Gson().toJson(status), 'UTF-8')
}

def builderFor(Map job) {
    def uri = job.slide ? new File(job.slide).toURI() : null
    if (!job.server_builder) {
        try {
            return ImageServers.buildServer(uri).withCloseable { it.builder }
        } catch (IOException ignored) {
            throw new IOException("$job.slide cannot be opened by QuPath. Copy it again, or save it as a tiled RGB TIFF.")
        }
    }
    def builder = GsonTools.getInstance().fromJson(job.server_builder as String, ImageServerBuilder.ServerBuilder)
    return uri && builder.URIs.size() == 1 ? builder.updateURIs([(builder.URIs.first()): uri]) : builder
}

// GeoJSON holds neither the objects' parents nor the grid.
void addGiven(hierarchy, Map given) {
    def byId = PathIO.readObjects(new File(given.geojson)).collectEntries { [it.ID.toString(), it] }
    def lost = given.parents.keySet().findAll { !byId[it] }
    if (lost)
        throw new IllegalArgumentException("${lost.size()} objects have no usable outline, such as ${lost.first()}.")
    if (given.grid)
        hierarchy.setTMAGrid(DefaultTMAGrid.create(given.grid.collect { byId[it] }, given.grid_columns as int))
    given.parents.each { id, parent ->
        if (!byId[id].parent)
            (byId[parent] ?: hierarchy.rootObject).addChildObject(byId[id])
    }
    hierarchy.fireHierarchyChangedEvent(this)
}

void failOnError(logged) {
    def event = logged.list.find { it.level == Level.ERROR }
    if (event)
        throw new IllegalStateException([event.formattedMessage, event.throwableProxy?.message].findAll().unique().join(': '))
}

String explain(Throwable error) {
    def causes = [error]
    while (causes.last().cause)
        causes << causes.last().cause
    if (causes.any { it instanceof OutOfMemoryError })
        return 'QuPath ran out of memory. Allow it more, or fewer threads.'
    return [error, causes.last()].collect { it.message ?: it.toString() }.unique().join(': ')
}
