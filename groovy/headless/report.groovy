// Tells qpbridge.qupath.doctor what this QuPath can do.

import com.google.gson.Gson
import org.bytedeco.opencv.global.opencv_core
import qupath.lib.gui.UserDirectoryManager
import qupath.lib.images.servers.openslide.jna.OpenSlideLoader

def request = new Gson().fromJson(new File(System.getenv('QPBRIDGE_REQUEST')).getText('UTF-8'), Map)
def orNull = { Closure probe ->
    try {
        return probe()
    } catch (Exception | LinkageError ignored) {
        return null
    }
}
def userFolder = UserDirectoryManager.instance.userPath?.toFile()
def models = []
userFolder?.traverse(nameFilter: ~/.*\.(pb|onnx)/) { models << it.path }
def report = [
    java: System.getProperty('java.version'),
    user_folder: userFolder?.path,
    openslide: orNull { OpenSlideLoader.tryToLoadQuietly() ? OpenSlideLoader.libraryVersion : null },
    opencv: orNull { opencv_core.getVersionString().string.trim() },
    stardist: orNull {
        Class.forName('qupath.ext.stardist.StarDist2D', true, Thread.currentThread().contextClassLoader)
            .getPackage().implementationVersion ?: 'installed'
    },
    models: models.sort(),
]
new File(request.report).setText(new Gson().toJson(report), 'UTF-8')
