"""The tiny project that real QuPath wrote (see write_tiny.groovy), and ways to compare with it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import shapely

from qpbridge.qupath.install import require_installation
from qpbridge.qupath.project import read_project

TINY = Path(__file__).parent / "tiny"


def write_project(folder, builders, uri="file:/old/place/project/project.qpproj"):
    folder.mkdir(parents=True, exist_ok=True)
    images = [
        {"entryID": number, "imageName": f"image {number}", "serverBuilder": builder}
        for number, builder in enumerate(builders, 1)
    ]
    (folder / "project.qpproj").write_text(json.dumps({"uri": uri, "images": images}))
    return folder


def builder(uri="file:/old/place/a.svs", args=(), **metadata):
    metadata = {"width": 400, "height": 400, **metadata}
    return {"builderType": "uri", "uri": uri, "args": list(args), "metadata": metadata}


def image_with(content, folder):
    """A project's image whose data file holds these bytes."""
    (image,) = read_project(write_project(folder, [builder()]))
    image.data_file.parent.mkdir(parents=True, exist_ok=True)
    image.data_file.write_bytes(content)
    return image


def run_in_qupath(script, *arguments):
    command = [require_installation().launcher, "script", script]
    for argument in arguments:
        command += ["--args", argument]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr


def assert_matches_export(objects, path):
    """Compare with QuPath's GeoJSON, read here without any of our code."""
    content = json.loads(path.read_text("utf-8"))
    features = content["features"] if isinstance(content, dict) else content
    rows = objects.set_index("object_id")
    assert sorted(rows.index) == sorted(feature["id"] for feature in features)
    for feature in features:
        row, properties = rows.loc[feature["id"]].dropna(), feature["properties"]
        classification = properties.get("classification", {})
        names = classification.get("names", [classification.get("name", "")])
        assert row["object_type"] == properties["objectType"]
        assert row.get("name") == properties.get("name")
        assert row.get("classification", "") == ": ".join(names)
        assert row.get("missing") == properties.get("isMissing")
        assert json.loads(row.get("metadata", "{}")) == properties.get("metadata", {})
        stated = {name: float(value) for name, value in properties.get("measurements", {}).items()}
        measured = rows.loc[feature["id"]].iloc[rows.columns.get_loc("metadata") + 1 :].dropna()
        assert measured.to_dict() == {name: value for name, value in stated.items() if not np.isnan(value)}
        for column, key in (("outline", "geometry"), ("nucleus", "nucleusGeometry")):
            assert (column in row) == (key in feature)
            if key in feature:
                theirs = shapely.geometry.shape(feature[key])
                assert row[column].geom_type == theirs.geom_type
                tolerance = 0.5 if feature[key].get("isEllipse") else 0.01
                assert shapely.hausdorff_distance(row[column], theirs) <= tolerance
