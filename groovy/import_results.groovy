// Applies a folder of qpbridge results to every image that it lists. `qpbridge undo PROJECT` takes it back.
// Without a window: QuPath script import_results.groovy --args RESULTS_FOLDER --args PROJECT.qpproj

def settings = [
    folder: null,  // the `qupath` folder of a run, such as 'C:/study/results/qupath'; null asks for it
]

import com.google.gson.*
import groovy.transform.CompileStatic
import java.awt.image.BufferedImage
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.channels.FileChannel
import java.nio.file.*
import java.security.MessageDigest
import java.util.zip.*
import org.locationtech.jts.geom.Geometry
import org.locationtech.jts.geom.LineString
import org.locationtech.jts.io.WKBReader
import qupath.lib.color.ColorDeconvolutionStains
import qupath.lib.images.ImageData
import qupath.lib.images.servers.*
import qupath.lib.io.PathIO
import qupath.lib.measurements.MeasurementList
import qupath.lib.objects.*
import qupath.lib.objects.classes.PathClass
import qupath.lib.objects.hierarchy.*
import qupath.lib.plugins.workflow.Workflow
import qupath.lib.projects.*
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.*
import qupath.lib.roi.interfaces.ROI
import qupath.lib.scripting.QP

// Bad input, found before anything in the project has changed.
@CompileStatic
class Refusal extends RuntimeException {
    Refusal(String message) { super(message) }
}

// A data.qpdata, read strictly: QuPath opens a damaged one as an image with no objects.
@CompileStatic
class DataFile {
    static DataFile last  // a write mostly follows a read of the same image
    String digest
    PathObjectHierarchy hierarchy = new PathObjectHierarchy()
    Map<Class, Object> parts = [:]
    boolean hasIds = true  // before QuPath 0.4, objects had none
    Exception unreadable  // what stopped the reading after the objects, such as an extension's property

    static DataFile read(Path path) {
        String digest = digest(path)
        DataFile data = digest && last?.digest == digest ? last : new DataFile(digest: digest)
        boolean loaded = data.is(last)
        last = null
        if (!digest && Files.exists(path.resolveSibling('data.qpdata.bkp')))
            throw new Refusal("QuPath was stopped while it saved $path. Open that image in QuPath and save it.")
        if (digest && !loaded)
            data.load(path)
        return data
    }

    // Keeps the objects for the next call if they are few enough, or else hands their memory back.
    void release() {
        last = this
        if (hierarchy.nObjects() > 250_000)
            forget()
    }

    static void forget() {
        if (last != null) {
            last.hierarchy = null
            last = null
            System.gc()
        }
    }

    void load(Path path) {
        Locale locale = Locale.getDefault(Locale.Category.FORMAT)
        boolean hasObjects = false
        try (InputStream file = new BufferedInputStream(Files.newInputStream(path), 1 << 16)) {
            ObjectInputStream stream = new ObjectInputStream(file)
            stream.setObjectInputFilter(classFilter())
            stream.readUTF()
            for (Object part = stream.readObject(); !'EOF'.equals(part); part = stream.readObject()) {
                if (part instanceof Locale)  // stains are stored as text in it
                    Locale.setDefault(Locale.Category.FORMAT, (Locale) part)
                if (part instanceof PathObjectHierarchy) {
                    hierarchy.setHierarchy((PathObjectHierarchy) part)
                    hasObjects = true
                } else if (part != null)
                    parts.put(part instanceof Map ? Map : part.getClass(), part)
            }
            if (!hasObjects)
                throw new IOException('it has no hierarchy')
        } catch (Exception error) {
            if (!hasObjects || !(error instanceof ClassNotFoundException || error instanceof InvalidClassException))
                throw new Refusal("$path is damaged or cut short ($error). Restore it from a backup.")
            unreadable = error
        } finally {
            Locale.setDefault(Locale.Category.FORMAT, locale)
        }
        try (Scanner text = new Scanner(path, 'ISO-8859-1')) {
            hasIds = text.findWithinHorizon('Object ID', 0) != null
        }
    }

    // QuPath's own, and no URL or address: Java may look up the host of one as it reads it.
    static ObjectInputFilter classFilter() {
        ObjectInputStream empty = PathIO.createObjectInputStream(new ByteArrayInputStream(HexFormat.of().parseHex('aced0005')))
        return ObjectInputFilter.merge(ObjectInputFilter.Config.createFilter('!java.net.URL;!java.net.Inet*'), empty.objectInputFilter)
    }

    List<PathObject> objects() { hierarchy.getFlattenedObjectList(null) }  // parents first, from the root

    void saveTo(ProjectImageEntry<BufferedImage> entry) {
        ImageData.ImageType type = (ImageData.ImageType) parts[ImageData.ImageType] ?: ImageData.ImageType.UNSET
        ImageData<BufferedImage> data
        ImageServer<BufferedImage> slide = null
        try {
            data = ImageData.getConstructor(ImageServerBuilder.ServerBuilder, PathObjectHierarchy, ImageData.ImageType)
                .newInstance(entry.serverBuilder, hierarchy, type)
        } catch (NoSuchMethodException ignored) {  // before QuPath 0.6, saving needs the slide
            data = new ImageData<>(slide = openSlide(entry), hierarchy, type)
        }
        if (parts[ColorDeconvolutionStains] != null)
            data.setColorDeconvolutionStains((ColorDeconvolutionStains) parts[ColorDeconvolutionStains])
        data.historyWorkflow.clear()
        data.historyWorkflow.addSteps(((Workflow) parts[Workflow] ?: new Workflow()).steps)
        for (Map.Entry<String, Object> property : ((Map<String, Object>) parts[Map])?.entrySet())
            data.setProperty(property.key, property.value)
        entry.saveImageData(data)
        slide?.close()
    }

    static ImageServer<BufferedImage> openSlide(ProjectImageEntry<BufferedImage> entry) {
        try {
            if (Boolean.getBoolean('java.awt.headless') && entry.getURIs().any { URI uri -> uri.scheme != 'file' })
                throw new IOException('it is on a server, which qpbridge does not contact')
            qupath.lib.images.servers.openslide.jna.OpenSlideLoader.tryToLoadQuietly()
            return Objects.requireNonNull(entry.serverBuilder.build())
        } catch (Exception error) {
            throw new Refusal("QuPath 0.5 cannot save it without its slide, ${entry.getURIs()} ($error). Restore that, or use 0.6.")
        }
    }

    long checksum() {
        long sum = 0
        for (PathObject object : objects()) {
            MeasurementList list = object.measurementList
            sum = 31L * sum + Objects.hash(object.getID(), object.parent?.getID(), object.name, object.pathClass?.toString(),
                object.getROI()?.numPoints, list.measurementNames.hashCode(), Arrays.hashCode(list.values()))
        }
        return sum + (hierarchy.getTMAGrid()?.nCores() ?: 0)
    }

    static String digest(Path path) {
        if (!Files.exists(path))
            return null
        MessageDigest sha = MessageDigest.getInstance('SHA-256')
        try (InputStream file = new java.security.DigestInputStream(Files.newInputStream(path), sha)) {
            file.transferTo(OutputStream.nullOutputStream())
        }
        return HexFormat.of().formatHex(sha.digest())
    }
}

// One image's zip, as qpbridge.qupath.results writes it.
@CompileStatic
class ImageChanges {
    static final UUID ROOT = new UUID(0L, 0L)
    static final String CLASS_CODE = 'qpbridge: class code'
    static final ImagePlane PLANE = ImagePlane.getDefaultPlane()
    ZipFile zip
    JsonObject contents
    PathObjectHierarchy hierarchy
    Map<UUID, PathObject> byId = new HashMap<>()
    Set<UUID> unknown = new LinkedHashSet<>()
    Map<String, PathClass> classes = [:]
    int added, removed, updated, keptClasses

    void applyTo(DataFile data) {
        hierarchy = data.hierarchy
        contents = new Gson().fromJson(new String(read('contents.json').array(), 'UTF-8'), JsonObject)
        List<PathObject> before = data.objects()
        for (PathObject object : before)  // an ID that two objects share names neither
            byId.put(object.getID(), byId.containsKey(object.getID()) ? null : object)
        byId.put(ROOT, hierarchy.rootObject)
        UUID[] ids = ids('added/id')
        Set<UUID> wanted = new HashSet<>(Arrays.asList(ids))
        Set<PathObject> old = new HashSet<>()
        for (UUID id : this.ids('removed/id'))
            if (!wanted.contains(id) && !ROOT.equals(id) && byId.get(id) != null)
                old.add(byId.remove(id))
        add(ids, old)
        for (PathObject object : old) {
            PathObject heir = object.parent
            while (old.contains(heir))
                heir = heir.parent
            for (PathObject child : object.childObjectsAsArray)
                if (!old.contains(child))
                    heir.addChildObject(child)
        }
        for (PathObject object : old)
            object.parent.removeChildObject(object)
        removed = old.size()
        setGrid(ids, old)
        update(this.ids('values/id'))
        if (unknown && !data.hasIds)
            throw new Refusal('Its objects have no IDs yet. Save it in QuPath 0.4 or later, and read it again.')
        if (unknown)
            throw new Refusal("${unknown.size()} IDs are unknown or name several objects, such as ${unknown.first()}. Read it again.")
        if (hierarchy.nObjects() + 1 != before.size() + added - removed)
            throw new Refusal('Some of the new objects are inside themselves. Correct their parent_id.')
    }

    void add(UUID[] ids, Set<PathObject> old) {
        String[] types = texts('added/object_type'), names = texts('added/name'), caseIds = texts('added/case_id')
        String[] metadata = texts('added/metadata'), classNames = texts('added/classification')
        ROI[] outlines = shapes('added/outline'), nuclei = shapes('added/nucleus')
        String[] measured = new Gson().fromJson(contents.get('added'), String[])
        ByteBuffer[] columns = columns('added/', measured.length)
        ByteBuffer missing = read('added/missing')
        for (int i = 0; i < ids.length; i++) {
            if (byId.containsKey(ids[i]))
                continue
            PathObject object = create(types[i], outlines[i], nuclei[i], missing.get(i) != (byte) 0)
            object.setID(ids[i])
            object.setName(names[i])
            if (classNames[i] != null)
                object.setPathClass(pathClass(classNames[i]))
            if (metadata[i] != null)
                for (Map.Entry<String, JsonElement> item : JsonParser.parseString(metadata[i]).asJsonObject.entrySet())
                    object.metadata.put(item.key, item.value.asString)
            if (caseIds[i] != null)
                object.metadata.put('Case ID', caseIds[i])
            for (int m = 0; m < measured.length; m++)
                put(object.measurementList, measured[m], (double) columns[m].getFloat(4 * i))
            object.measurementList.close()
            byId.put(ids[i], object)
            added++
        }
        UUID[] parents = this.ids('added/parent')
        for (int i = 0; i < ids.length; i++) {
            PathObject object = find(ids[i])
            if (object != null && (object.parent == null || old.contains(object.parent)))
                (find(parents[i]) ?: hierarchy.rootObject).addChildObject(object)
        }
    }

    static PathObject create(String type, ROI outline, ROI nucleus, boolean missing) {
        switch (type) {
            case 'cell': return PathObjects.createCellObject(outline, nucleus)
            case 'detection': return PathObjects.createDetectionObject(outline)
            case 'tile': return PathObjects.createTileObject(outline)
            case 'annotation': return PathObjects.createAnnotationObject(outline)
        }
        return PathObjects.createTMACoreObject(outline.boundsX, outline.boundsY, outline.boundsWidth, outline.boundsHeight, missing)
    }

    void setGrid(UUID[] ids, Set<PathObject> old) {
        List<TMACoreObject> cores = [], current = hierarchy.getTMAGrid()?.getTMACoreList() ?: new ArrayList<TMACoreObject>()
        for (UUID id : ids)
            if (byId.get(id) instanceof TMACoreObject)
                cores.add((TMACoreObject) byId.get(id))
        if (cores.equals(current) || cores.empty && Collections.disjoint(old, current))
            return
        if (!old.containsAll(current))
            throw new Refusal('It has a TMA grid that qpbridge may not replace. Read the image again.')
        hierarchy.setTMAGrid(cores.empty ? null : DefaultTMAGrid.create(cores, contents.get('gridWidth').asInt))
    }

    void update(UUID[] ids) {
        String[] measured = new Gson().fromJson(contents.get('values'), String[])
        String[] classNames = zip.getEntry('values/classification') ? texts('values/classification') : null
        ByteBuffer[] columns = columns('values/', measured.length)
        boolean predicted = contents.get('predicted').asBoolean
        for (int i = 0; i < ids.length; i++) {
            PathObject object = find(ids[i])
            if (object == null)
                continue
            boolean changed = classNames != null && !object.isRootObject() && classify(object, classNames[i], predicted)
            MeasurementList list = object.measurementList
            for (int m = 0; m < measured.length; m++)
                changed = put(list, measured[m], columns[m].getDouble(8 * i)) || changed
            list.close()  // closed lists share their names, which keeps the file small
            if (changed)
                updated++
        }
    }

    boolean classify(PathObject object, String name, boolean predicted) {
        String current = object.pathClass?.toString()
        if (Objects.equals(current, name) || name == null && !predicted)
            return false
        if (predicted && current != null && object.measurementList.get(CLASS_CODE) != classCode(current)) {
            keptClasses += name == null ? 0 : 1
            return false
        }
        Integer colour = object.color  // which a new class would reset
        object.setPathClass(name == null ? null : pathClass(name))
        object.setColor(colour)
        put(object.measurementList, CLASS_CODE, predicted && name != null ? classCode(name) : Double.NaN)
        return true
    }

    static double classCode(String name) {
        CRC32 crc = new CRC32()
        crc.update(name.getBytes('UTF-8'))
        return (double) (crc.value & 0xFFFFFFL)
    }

    // Whether the stored value changed; QuPath may keep only its float32. NaN removes the measurement.
    static boolean put(MeasurementList list, String name, double value) {
        double old = list.get(name)
        if (!Double.isNaN(value))
            list.put(name, value)
        else if (!Double.isNaN(old))
            list.remove(name)
        return Double.isNaN(old) ? !Double.isNaN(value) : old != list.get(name)
    }

    PathObject find(UUID id) {
        PathObject object = byId.get(id)
        if (object == null)
            unknown.add(id)
        return object
    }

    PathClass pathClass(String name) {
        if (!classes.containsKey(name))
            classes.put(name, PathClass.fromString(name))
        return classes.get(name)
    }

    ByteBuffer read(String name) {
        ZipEntry entry = zip.getEntry(name)
        byte[] bytes = new byte[entry == null ? 0 : (int) entry.size]
        CheckedInputStream stream = entry == null ? null : new CheckedInputStream(zip.getInputStream(entry), new CRC32())
        if (stream == null || stream.readNBytes(bytes, 0, bytes.length) < bytes.length || stream.checksum.value != entry.crc)
            throw new ZipException("$name is not intact")
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN)
    }

    ByteBuffer[] columns(String prefix, int count) {
        ByteBuffer[] columns = new ByteBuffer[count]
        for (int m = 0; m < count; m++)
            columns[m] = read(prefix.concat(String.valueOf(m)))
        return columns
    }

    UUID[] ids(String name) {
        ByteBuffer words = read(name)
        UUID[] ids = new UUID[words.limit() >> 4]
        for (int i = 0; i < ids.length; i++)
            ids[i] = new UUID(words.getLong(), words.getLong())
        return ids
    }

    String[] texts(String name) {
        String[] distinct = new Gson().fromJson(new String(read(name.concat('.json')).array(), 'UTF-8'), String[])
        ByteBuffer codes = read(name)
        String[] texts = new String[codes.limit() >> 2]
        for (int i = 0; i < texts.length; i++)
            texts[i] = codes.getInt(4 * i) < 0 ? null : distinct[codes.getInt(4 * i)]
        return texts
    }

    ROI[] shapes(String name) {
        ByteBuffer sizes = read(name), vertices = read(name.concat('.vertices')), blobs = read(name.concat('.wkb'))
        ROI[] shapes = new ROI[sizes.limit() >> 2]
        for (int i = 0; i < shapes.length; i++) {
            int size = sizes.getInt()
            if (size > 0) {
                double[] x = new double[size], y = new double[size]
                for (int v = 0; v < size; v++) {
                    x[v] = vertices.getFloat()
                    y[v] = vertices.getFloat()
                }
                shapes[i] = ROIs.createPolygonROI(x, y, PLANE)
            } else if (size < 0) {
                byte[] wkb = new byte[-size]
                blobs.get(wkb)
                Geometry shape = new WKBReader(GeometryTools.defaultFactory).read(wkb)
                shapes[i] = !(shape instanceof LineString) ? GeometryTools.geometryToROI(shape, PLANE) :
                    ROIs.createPolylineROI(shape.coordinates*.x as double[], shape.coordinates*.y as double[], PLANE)
            }
        }
        return shapes
    }
}

// QuPath saves every image in a draft of the project. Only then do its files replace the real ones, by renaming.
@CompileStatic
class ResultsImport {
    static final int UNDO_STEPS = 5
    Path base, undo, draft
    Set<PathClass> classes = new LinkedHashSet<>()
    Map<String, Map<String, String>> files = [:]  // by path within the project: the digests before and after
    List<String> changed = [], unchanged = [], missingSlides = []
    int added, removed, updated, keptClasses

    static String apply(String project, String folder) {
        Path file = Path.of(project).toAbsolutePath(), undo = file.resolveSibling('.qpbridge-undo')
        Path manifest = Path.of(folder, 'results.json')
        JsonObject results
        try {
            results = new Gson().fromJson(Files.readString(manifest), JsonObject)
            if (results?.get('version')?.asString != '1')
                throw new IOException('they are for another version of qpbridge')
        } catch (IOException | JsonParseException error) {
            throw new Refusal("$folder holds no results that can be read ($error). Give the `qupath` folder of a run.")
        }
        ResultsImport work = new ResultsImport(base: file.parent, undo: undo, draft: undo.resolve('draft'))
        try (FileChannel lock = FileChannel.open(Files.createDirectories(undo).resolve('lock'), StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
            if (lock.tryLock(0L, 1L, false) == null)
                throw new Refusal("Another qpbridge is writing to $file. Wait for it to finish.")
            try {
                work.prepare(file, manifest.parent, results.getAsJsonObject('images'))
                work.commit()
            } finally {
                work.draft.toFile().deleteDir()
                if (undo.toFile().list().length == 1)  // only the lock
                    undo.toFile().deleteDir()
            }
        }
        return new Gson().toJson([changed: work.changed, unchanged: work.unchanged, missing_slides: work.missingSlides,
            added: work.added, removed: work.removed, updated: work.updated, kept_classes: work.keptClasses])
    }

    void prepare(Path file, Path folder, JsonObject images) {
        draft.toFile().deleteDir()
        Path classList = base.resolve('classifiers/classes.json'), copy = Files.createDirectories(draft.resolve('new/classifiers'))
        String classDigest = DataFile.digest(classList)
        files['classifiers/classes.json'] = [before: classDigest]
        if (classDigest)
            Files.write(copy.resolve('classes.json'), Files.readAllBytes(classList))
        Project<BufferedImage> project
        try {
            Class.forName(ImageServers.name)  // teaches Gson the kinds of image
            project = ProjectIO.loadProject(Files.copy(file, copy.resolveSibling('project.qpproj')).toFile(), BufferedImage)
        } catch (IOException error) {
            throw new Refusal("QuPath cannot open $file ($error.message). If it needs an extension, run import_results.groovy in QuPath.")
        }
        classes.addAll(project.pathClasses)
        List<String> problems = []
        for (Map.Entry<String, JsonElement> item : images.entrySet()) {
            Map<String, String> image = new Gson().fromJson(item.value, Map)
            ProjectImageEntry<BufferedImage> entry = project.imageList.find { it.getID() == image.entry && it.imageName == image.name }
            try (ZipFile zip = new ZipFile(folder.resolve(item.key).toFile())) {
                if (entry == null)
                    throw new Refusal('The project has no such image. If it was renamed or removed, read the project again.')
                Long checksum = saveDraft(entry, new ImageChanges(zip: zip), image.digest)
                if (checksum != null)
                    verify(entry.entryPath.resolve('data.qpdata'), checksum)
                List<String> outcome = checksum == null ? unchanged : changed
                outcome.add(image.name)
            } catch (Refusal refusal) {
                problems.add("'$image.name': $refusal.message".toString())
            } catch (ZipException | NoSuchFileException error) {
                problems.add("'$image.name': ${folder.resolve(item.key)} is damaged or absent ($error.message). Write the results again.".toString())
            }
        }
        if (problems)
            throw new Refusal("Nothing was written to $file.\n${problems.join('\n')}")
        if (classes.size() > project.pathClasses.size())
            project.setPathClasses(classes)
        else
            files.remove('classifiers/classes.json')
    }

    // The checksum of the saved objects; null if the image has these results already.
    Long saveDraft(ProjectImageEntry<BufferedImage> entry, ImageChanges changes, String readDigest) {
        String name = "data/${entry.getID()}/data.qpdata", summary = "data/${entry.getID()}/summary.json"
        DataFile data = DataFile.read(base.resolve(name))
        try {
            changes.applyTo(data)
        } catch (Refusal refusal) {
            if (data.digest == readDigest)
                throw refusal
            changes.updated++  // so that the change is reported, which is the cause
        }
        for (URI uri : entry.getURIs())
            if (uri.scheme == 'file' && !uri.authority && !new File(uri.path ?: '').exists())
                missingSlides.add(uri.path)
        keptClasses += changes.keptClasses
        if (changes.added + changes.removed + changes.updated == 0)
            return null
        if (data.digest != readDigest)
            throw new Refusal('It has changed since it was read. Close the project in QuPath, and run again.')
        if (data.unreadable)
            throw new Refusal("It holds data of an extension ($data.unreadable). Run import_results.groovy in QuPath.")
        data.saveTo(entry)
        files[summary] = [before: DataFile.digest(base.resolve(summary))]
        files[name] = [before: data.digest]
        classes.addAll(changes.classes.values())
        added += changes.added
        removed += changes.removed
        updated += changes.updated
        return data.checksum()
    }

    static void verify(Path saved, long checksum) {
        DataFile reopened = DataFile.read(saved)
        if (reopened.unreadable || reopened.checksum() != checksum)
            throw new IOException("$saved did not hold the same objects when it was reopened")
        reopened.release()
    }

    void commit() {
        if (files.isEmpty())
            return
        for (Map.Entry<String, Map<String, String>> item : files.entrySet()) {
            Path real = base.resolve(item.key), old = draft.resolve('old').resolve(item.key)
            if (Files.exists(real))
                flush(Files.copy(real, Files.createDirectories(old.parent).resolve(old.fileName)))
            if (DataFile.digest(old) != item.value.before)
                throw new Refusal("Nothing was written: $real changed meanwhile. Close the project in QuPath, and run again.")
            item.value.after = DataFile.digest(draft.resolve('new').resolve(item.key))
        }
        Map record = [version: 1, time: java.time.Instant.now().toString(), images: changed, files: files]
        flush(Files.writeString(draft.resolve('record.json'), new Gson().toJson(record)))
        List<String> steps = undo.toFile().list().findAll { it ==~ /\d{6}/ }.sort()
        Path step = undo.resolve(String.valueOf(steps ? steps.last().toInteger() + 1 : 1).padLeft(6, '0'))
        Files.move(draft, step, StandardCopyOption.ATOMIC_MOVE)
        try {
            for (String name : files.keySet()) {
                Path beside = base.resolve(name + '.qpbridge')  // a rename is atomic only within one disk
                Files.createDirectories(beside.parent)
                flush(Files.move(step.resolve('new').resolve(name), beside, StandardCopyOption.REPLACE_EXISTING))
                Files.move(beside, base.resolve(name), StandardCopyOption.ATOMIC_MOVE)
            }
        } catch (IOException error) {
            throw new IOException("$error. Each image is wholly old or wholly new. Write again, or run `qpbridge undo`.")
        }
        step.resolve('new').toFile().deleteDir()
        steps.dropRight(UNDO_STEPS - 1).each { undo.resolve(it).toFile().deleteDir() }
    }

    static void flush(Path path) {
        try (FileChannel file = FileChannel.open(path, StandardOpenOption.WRITE)) {
            file.force(true)
        }
    }
}

String importResults(String folder, String projectPath) {
    def window = qupath.lib.gui.QuPathGUI.getInstance(), project = QP.getProject()
    def shown = window?.allViewers?.findResults { it.imageData } ?: []
    if (shown.any { it.isChanged() })
        throw new Refusal('An open image has unsaved changes. Close it, or use File > Reload data.')
    if (window && !folder)
        folder = qupath.fx.dialogs.FileChoosers.promptForDirectory('Choose the folder of results', null)?.path
    if (!folder || !projectPath)
        throw new Refusal('Open a project, and give a folder of results.')
    String summary = ResultsImport.apply(projectPath, folder)
    // QuPath's next save would put back the objects and classes that it has in memory.
    for (imageData in (shown + QP.getCurrentImageData()).findAll { it && project?.getEntry(it) }.unique()) {
        imageData.hierarchy.setHierarchy(project.getEntry(imageData).readHierarchy())
        imageData.setChanged(false)
    }
    def classes = project ? ProjectIO.loadProject(project.path.toFile(), BufferedImage).pathClasses : []
    if (window)
        javafx.application.Platform.runLater { window.availablePathClasses.addAll(classes - window.availablePathClasses) }
    else
        project?.setPathClasses(classes)
    return summary
}

if (binding.variables['qupath.script.batchIndex'])
    return 'The run for the first image covers the whole project.'
def arguments = (binding.variables.args ?: []) as List
// As in every script: QuPath exits with 0 after a failure, so the outcome is logged in the project.
def status = [format: 1, script: 'import_results', ok: false]
try {
    status += [message: importResults(arguments[0] ?: settings.folder, arguments[1] ?: QP.getProject()?.path?.toString()), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    DataFile.forget()
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
