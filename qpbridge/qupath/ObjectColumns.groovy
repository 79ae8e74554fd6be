// An image's objects as files of little-endian arrays, for qpbridge.qupath.reading. Compiled with import_results.groovy.

import com.google.gson.GsonBuilder
import groovy.transform.CompileStatic
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.file.Files
import java.nio.file.Path
import org.locationtech.jts.io.WKBWriter
import qupath.lib.geom.Point2
import qupath.lib.objects.*
import qupath.lib.objects.hierarchy.TMAGrid
import qupath.lib.roi.*
import qupath.lib.roi.interfaces.ROI

@CompileStatic
class ObjectColumns {
    static String export(String dataFile, String target) {
        DataFile data = DataFile.read(Path.of(dataFile))
        String description = write(data, Path.of(target))
        data.release()
        return description
    }

    static String write(DataFile data, Path folder) {
        List<PathObject> objects = data.objects()
        TMAGrid grid = data.hierarchy.getTMAGrid()
        Map<PathObject, Integer> rows = new IdentityHashMap<>(), places = new IdentityHashMap<>()
        for (TMACoreObject core : grid?.getTMACoreList())
            places.put(core, places.size())
        Codes types = new Codes(), names = new Codes(), classes = new Codes(), metadata = new Codes(), layouts = new Codes()
        Column records = new Column(folder.resolve('objects')), values = new Column(folder.resolve('values'))
        Shapes outlines = new Shapes(folder, 'outline'), nuclei = new Shapes(folder, 'nucleus')
        for (int row = 1; row < objects.size(); row++) {
            PathObject object = objects.get(row)
            if (object.hasChildObjects())
                rows.put(object, row - 1)
            ROI outline = object.getROI()
            records.room(64).putLong(object.getID().mostSignificantBits).putLong(object.getID().leastSignificantBits)
                .putInt(rows.getOrDefault(object.parent, -1).intValue()).putInt(places.getOrDefault(object, -1).intValue())
                .putInt(object instanceof TMACoreObject && ((TMACoreObject) object).isMissing() ? 1 : 0)
                .putInt(outline.getZ()).putInt(outline.getT())
                .putInt(types.of(type(object))).putInt(names.of(object.name)).putInt(classes.of(object.pathClass?.toString()))
                .putInt(metadata.of(object.metadata.isEmpty() ? null : object.metadata))
                .putInt(layouts.of(object.measurementList.measurementNames))
            for (double value : object.measurementList.values())
                values.room(8).putDouble(value)
            outlines.add(outline)
            nuclei.add(object instanceof PathCellObject ? ((PathCellObject) object).getNucleusROI() : null)
        }
        for (Column column : [records, values, outlines.sizes, outlines.points, outlines.wkb, nuclei.sizes, nuclei.points, nuclei.wkb])
            column.close()
        return new GsonBuilder().serializeNulls().create().toJson([
            has_ids: data.hasIds, grid_width: grid == null ? 1 : grid.gridWidth, object_type: types.distinct(),
            name: names.distinct(), classification: classes.distinct(), metadata: metadata.distinct(), layout: layouts.distinct(),
        ])
    }

    static String type(PathObject object) {
        object.isCell() ? 'cell' : object.isTile() ? 'tile' : object.isDetection() ? 'detection' : object.isTMACore() ? 'tmaCore' : 'annotation'
    }
}

// Numbers the values in the order that they turn up.
@CompileStatic
class Codes {
    private final Map<Object, Integer> codes = new LinkedHashMap<>()

    int of(Object value) {
        Integer code = codes.get(value)
        if (code == null)
            codes.put(value, code = codes.size())
        return code.intValue()
    }

    List<Object> distinct() { new ArrayList<Object>(codes.keySet()) }
}

@CompileStatic
class Column {
    final OutputStream file
    private final ByteBuffer buffer = ByteBuffer.allocate(1 << 16).order(ByteOrder.LITTLE_ENDIAN)

    Column(Path path) { file = Files.newOutputStream(path) }

    ByteBuffer room(int bytes) {
        if (buffer.remaining() < bytes) {
            file.write(buffer.array(), 0, buffer.position())
            buffer.clear()
        }
        return buffer
    }

    void close() {
        room(buffer.capacity())
        file.close()
    }
}

// For each shape a kind, as in qpbridge.objects.rois, and a count of vertices or of bytes of WKB.
@CompileStatic
class Shapes {
    final Column sizes, points, wkb

    Shapes(Path folder, String name) {
        sizes = new Column(folder.resolve(name))
        points = new Column(folder.resolve(name.concat('.points')))
        wkb = new Column(folder.resolve(name.concat('.wkb')))
    }

    void add(ROI roi) {
        int kind = roi == null ? 0 : roi instanceof PolygonROI ? 1 : roi instanceof RectangleROI ? 2 : roi instanceof EllipseROI ? 3 :
            roi instanceof LineROI || roi instanceof PolylineROI ? 4 : roi instanceof PointsROI ? 5 : 6
        int count = 0
        if (kind == 6) {
            byte[] bytes = new WKBWriter(2).write(roi.geometry)
            wkb.file.write(bytes)
            count = bytes.length
        } else if (kind == 2 || kind == 3) {
            points.room(32).putDouble(roi.boundsX).putDouble(roi.boundsY)
                .putDouble(roi.boundsX + roi.boundsWidth).putDouble(roi.boundsY + roi.boundsHeight)
            count = 2
        } else if (kind != 0) {
            for (Point2 point : roi.allPoints) {
                points.room(16).putDouble(point.getX()).putDouble(point.getY())
                count++
            }
        }
        sizes.room(8).putInt(kind).putInt(count)
    }
}
