"""Whole runs with write-back, checked by what QuPath itself then finds in the project."""

import pandas as pd
import pytest
import shapely

from qpbridge.objects.table import positions
from qpbridge.qupath.project import read_project
from qpbridge.qupath.reading import read_image_objects

pytestmark = pytest.mark.qupath


@pytest.mark.parametrize("engine", ["qupath", "builtin"])
def test_results_land_on_the_right_cores_and_a_second_run_changes_nothing(cli, study, edit, digests, engine):
    edit(study, 'engine = "builtin"', f'engine = "{engine}"')
    cli("run", study)
    results = study.parent / "results"
    predictions = pd.read_csv(results / "predictions.csv", index_col=["block", "label"])
    counts = pd.read_csv(results / "sections.csv").groupby("image")["cells"].sum()
    images = read_project(study.parent / "project")
    for image, objects in zip(images, read_image_objects(images, "paquo"), strict=True):
        cores = objects[objects["object_type"] == "tmaCore"].set_index("object_id")
        assert cores["name"].tolist() == [f"{row}-{column}" for row in "ABC" for column in (1, 2, 3)]
        written = cores.set_index("name")["qpbridge: ypT responder, probability"].dropna()
        assert written.to_dict() == pytest.approx(
            predictions.loc[image.metadata["Block"], "probability"].to_dict()
        )
        cells = objects[objects["object_type"] == "cell"]
        assert len(cells) == counts[image.name] > 500
        assert shapely.intersects_xy(cores["outline"][cells["parent_id"]].to_numpy(), positions(cells)).all()

    features, project = (results / "features.csv").read_bytes(), digests(study.parent / "project")
    cli("run", study)
    assert (results / "features.csv").read_bytes() == features
    assert digests(study.parent / "project") == project
