"""The whole-slide methods on a QuPath project, checked by what QuPath itself then finds in it."""

import subprocess
import sys

import pandas as pd
import pytest
from slide_studies import small_study

from qpbridge.objects.geojson import read_geojson
from qpbridge.qupath.project import create_project, read_project
from qpbridge.qupath.reading import read_image_objects
from qpbridge.qupath.results import Changes, write_results
from qpbridge.qupath.writing import apply_results

pytestmark = pytest.mark.qupath
ON_THE_IMAGE = """
import sys
from paquo.projects import QuPathProject
root = QuPathProject(sys.argv[1]).images[0].hierarchy.java_object.getRootObject()
print(*(value for name, value in root.getMeasurements().items() if str(name).endswith(", probability")))
"""


@pytest.mark.parametrize(
    ("method", "kind", "shown"),
    [
        ("xu2019", "tile", "qpbridge: tumour probability"),
        ("yin2020", "annotation", "name"),
        ("harmon2020", "tile", "qpbridge: probability, lymphocytes"),
        ("eminaga2023", "tile", "qpbridge: tile score"),
    ],
)
def test_tiles_masks_and_scores_arrive_and_a_second_run_changes_nothing(
    cli, edit, digests, tmp_path, method, kind, shown
):
    study, project = small_study(method, tmp_path / "study"), tmp_path / "study/project"
    if not project.exists():
        folder = next(path for path in study.parent.iterdir() if path.name in ("slides", "fields"))
        slides = sorted(path for path in folder.iterdir() if path.suffix != ".geojson")
        images = read_project(create_project(project, slides))
        drawn = {image: slide.with_suffix(".geojson") for image, slide in zip(images, slides, strict=True)}
        if changes := [
            Changes(image, None, read_geojson(file)) for image, file in drawn.items() if file.exists()
        ]:
            write_results(tmp_path / "drawn", changes)
            apply_results(project, tmp_path / "drawn")
        edit(study, f'sources = ["{folder.name}"]', 'sources = ["project"]')
    cli("run", study)
    predictions = pd.read_csv(study.parent / "results/predictions.csv", index_col="region")
    image = read_project(project)[0]
    [objects] = read_image_objects([image], "paquo")
    assert objects.loc[objects["object_type"] == kind, shown].count() >= 3
    written = float(subprocess.check_output([sys.executable, "-c", ON_THE_IMAGE, image.project]).split()[-1])
    assert written == pytest.approx(predictions.loc[image.name, "probability"], abs=1e-6)

    before = digests(project)
    cli("run", study)
    assert digests(project) == before
    assert pd.read_csv(study.parent / "results/predictions.csv", index_col="region").equals(predictions)
