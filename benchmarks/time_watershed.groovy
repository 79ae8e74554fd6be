// The CPU seconds of QuPath's cell detection on the whole image, at its defaults. Run by segmentation.py.

import java.lang.management.ManagementFactory
import qupath.lib.scripting.QP

QP.createFullImageAnnotation(true)
long start = ManagementFactory.operatingSystemMXBean.processCpuTime
QP.runPlugin('qupath.imagej.detect.cells.WatershedCellDetection', [detectionImageBrightfield: 'Optical density sum'])
double seconds = (ManagementFactory.operatingSystemMXBean.processCpuTime - start) / 1e9
assert QP.getCellObjects()
QP.clearAllObjects()
return seconds.toString()
