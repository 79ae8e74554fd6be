"""Reading saved objects and GeoJSON, beside Paquo and GeoPandas. Needs QuPath, which writes the cells.

python benchmarks/parser.py            # 50,000 cells, with the peers
python benchmarks/parser.py --scaling  # up to a million cells, the parser alone
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from PIL import Image

from qpbridge.objects.geojson import read_geojson, write_geojson
from qpbridge.qupath.install import require_installation
from qpbridge.qupath.project import create_project, read_project
from qpbridge.qupath.qpdata import read_qpdata

# Simulated cells in 100 cores, each with two 24-vertex outlines and 20 measurements.
MAKE_CELLS = """
import qupath.lib.objects.*
import qupath.lib.objects.classes.PathClass
import qupath.lib.roi.ROIs

@groovy.transform.CompileStatic
PathObject cell(double x, double y, Random random, List<String> names) {
    def rois = [8d, 4d].collect { double radius ->
        double[] xs = new double[24], ys = new double[24]
        for (int k = 0; k < 24; k++) {
            xs[k] = x + radius * Math.cos(k * Math.PI / 12)
            ys[k] = y + radius * Math.sin(k * Math.PI / 12)
        }
        ROIs.createPolygonROI(xs, ys, qupath.lib.regions.ImagePlane.defaultPlane)
    }
    def pathClass = PathClass.fromString(random.nextBoolean() ? 'Tumor: Positive' : 'Stroma')
    def cell = PathObjects.createCellObject(rois[0], rois[1], pathClass, null)
    for (name in names) cell.measurementList.put(name, random.nextDouble())
    cell.measurementList.close()
    cell
}

def project = qupath.lib.projects.ProjectIO.loadProject(new File(args[0]), java.awt.image.BufferedImage)
def imageData = project.imageList[0].readImageData()
def (random, names) = [new Random(0), (1..20).collect { 'Measurement ' + it }]
def cores = (0..99).collect { n ->
    PathObjects.createTMACoreObject(2000 + 4000 * (n % 10), 2000 + 4000 * n.intdiv(10), 3900, false)
        .tap { name = n + '-1' }
}
imageData.hierarchy.setTMAGrid(qupath.lib.objects.hierarchy.DefaultTMAGrid.create(cores, 10))
args.drop(1).each { total ->
    cores.each { core ->
        def (x, y) = [core.ROI.centroidX - 1300, core.ROI.centroidY - 1300]
        core.addChildObjects((core.nChildObjects()..<(total as int).intdiv(100)).collect {
            cell(x + 2600 * random.nextDouble(), y + 2600 * random.nextDouble(), random, names)
        })
    }
    qupath.lib.io.PathIO.writeImageData(new File(new File(args[0]).parent, total + '.qpdata'), imageData)
}
"""


def parser(folder):
    return read_qpdata(read_project(folder)[0])


def paquo(folder):
    from paquo.projects import QuPathProject

    project = QuPathProject(folder, mode="r")
    cells = project.images[0].hierarchy.cells
    rows = [(cell.roi, cell.nucleus_roi, cell.path_class.id, dict(cell.measurements)) for cell in cells]
    return pd.DataFrame([row[3] for row in rows])


def table_for_geopandas(objects):
    """GeoPandas writes one geometry an object, so it has less to do: no nuclei and no repair."""
    return objects.drop(columns="nucleus")


# What is prepared, and what is then timed.
CASES = {
    "`.qpdata`: qpbridge": (Path, parser),
    "`.qpdata`: Paquo": (Path, paquo),
    "Write GeoJSON: qpbridge": (lambda f: (parser(f), f / "ours.geojson"), lambda x: write_geojson(*x)),
    "Write GeoJSON: GeoPandas": (
        lambda f: (table_for_geopandas(parser(f)), f / "theirs.geojson"),
        lambda x: x[0].to_file(x[1]),
    ),
    "Read GeoJSON: qpbridge": (lambda f: f / "ours.geojson", read_geojson),
    "Read GeoJSON: GeoPandas": (lambda f: f / "ours.geojson", gpd.read_file),
}


def measure(case, folder):
    prepare, run = CASES[case]
    prepared = prepare(folder)
    cpu, wall = time.process_time(), time.perf_counter()
    run(prepared)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{cpu:.1f} | {wall:.1f} | {peak_gb:.2f}")


def main(counts, cases):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(folder / "blank.png")
        project = create_project(folder, [folder / "blank.png"])
        (folder / "cells.groovy").write_text(MAKE_CELLS)
        arguments = [word for value in (project, 100, *counts) for word in ("--args", str(value))]
        command = [require_installation().launcher, "script", folder / "cells.groovy", *arguments]
        subprocess.run(command, check=True, capture_output=True)
        data_file = read_project(folder)[0].data_file
        data_file.parent.mkdir(parents=True, exist_ok=True)
        (folder / "100.qpdata").replace(data_file)
        parser(folder)  # so that the scan is compiled and on disk
        print("| Step | Cells | CPU s | Wall s | Peak GB |\n|---|---|---|---|---|")
        for count in counts:
            (folder / f"{count}.qpdata").replace(data_file)
            for case in cases:
                command = [sys.executable, __file__, case, folder]
                printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                print(f"| {case} | {count:,} | {printed.splitlines()[-1]} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
    elif "--scaling" in sys.argv:
        main([100_000, 300_000, 1_000_000], list(CASES)[:1])
    else:
        main([50_000], CASES)
