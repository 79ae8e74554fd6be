import json
import shutil

import pandas as pd
import pytest

from qpbridge.study.loading import load_study

pytestmark = pytest.mark.data


@pytest.mark.slow
def test_breast_fields_go_from_pixels_to_a_report(cli, data, tmp_path):
    cli(
        "init", data / "nuclei" / "brca-m2c" / "images", "--pixel-size", 0.5, "--out", tmp_path / "study.toml"
    )
    cli("run", tmp_path / "study.toml")
    features = pd.read_csv(tmp_path / "results" / "features.csv")
    assert len(features) == 38
    assert features["morphology.area_um2.mean"].between(12, 90).all()
    assert "ends at its features" in (tmp_path / "results" / "report.html").read_text("utf-8")
    counts = pd.read_csv(tmp_path / "results" / "sections.csv", index_col="image")["cells"]
    labels = data / "nuclei" / "brca-m2c" / "labels"
    marked = pd.Series(
        {name: len(next(labels.glob(name[:-4] + "*")).read_text().splitlines()) for name in counts.index}
    )
    assert counts.corr(marked, "spearman") > 0.6


def test_spatial_features_tell_mixed_from_compartmentalized_tumours(cli, data, tmp_path, edit):
    folder, study = data / "cells" / "keren-tnbc", tmp_path / "study.toml"
    options = "--clinical", folder / "patients.csv", "--outcome", "architecture", "--pixel-size", 0.39
    cli("init", folder / "cells.csv.gz", *options, "--out", study)
    assert "'cell_table.field_size' is missing" in cli("check", study, status=2)
    edit(study, "# field_size = [800, 800]", "field_size = [2048, 2048]")
    # The two kinds are defined by how tumour and immune cells mix.
    immune = [
        "B",
        "CD3T",
        "CD4T",
        "CD8T",
        "DC",
        "DCMono",
        "Macrophage",
        "MonoNeu",
        "NK",
        "Neutrophil",
        "Otherimmune",
        "Treg",
    ]
    groups = f'classes = {{ Immune = {immune}, Stroma = ["Endothelial", "Mesenchymal", "Other"] }}'
    edit(study, "[cells]", f"[cells]\n{groups}")
    edit(study, "# permutations = 199", "permutations = 19")
    cli("run", study)
    metrics = json.loads((tmp_path / "results" / "metrics.json").read_text())
    assert metrics["patients"] == 21
    assert metrics["auc"] >= 0.85


def test_init_sees_marker_columns_and_field_names_that_repeat(cli, data, tmp_path):
    folder, study = data / "cells" / "vectra-lung", tmp_path / "study.toml"
    cli(
        *("init", folder / "cells.csv.gz", "--units", "um", "--field-size", "674,503", "--out", study),
        *("--clinical", folder / "patients.csv", "--time", "survival_days", "--event", "survival_status"),
        *("--outcome", "stage", "--positive", "2", "--positive", "3,4", "--negative", "1"),
    )
    written = load_study(study)
    assert written.cell_table.regions_per_patient
    assert written.cell_table.markers == [
        f"phenotype_{m}" for m in ["ck", "cd8", "cd14", "other", "cd19", "cd4"]
    ]
    assert written.outcome.levels == {"2 or 3 or 4": ["2", "3", "4"], "1": ["1"]}
    assert (written.survival.time, written.survival.event) == ("survival_days", "survival_status")


def test_a_project_with_the_users_cores_and_cells(cli, data, tmp_path):
    shutil.copytree(data / "qupath-written" / "0.6.0", tmp_path / "copy", copy_function=shutil.copyfile)
    cli("init", tmp_path / "copy" / "project", "--out", tmp_path / "study.toml")
    cli("run", tmp_path / "study.toml", "--no-write-back")
    sections = pd.read_csv(tmp_path / "results" / "sections.csv", index_col="region")
    assert sections["cells"].dropna().tolist() == [12] * 11
    assert sections.loc["tma.png/B-3", "reason"] == "missing core"
    assert sections["patient"].tolist() == [f"CASE-00{1 + number // 2}" for number in range(12)]
