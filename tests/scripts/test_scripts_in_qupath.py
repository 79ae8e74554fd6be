"""Every script in real QuPath, under a German locale and in a folder with spaces and umlauts.

All the jobs of `outcomes` share one launch.
"""

import json
import re
import subprocess
import tempfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial import KDTree
from simulated_slides import save_damaged, save_network, save_slide, simulate_tma

from qpanalysis.segmentation.stains import STANDARD_VECTORS
from qpanalysis.simulation import GLASS
from qpbridge.errors import QuPathError
from qpbridge.objects.table import object_table, positions
from qpbridge.qupath.doctor import diagnose
from qpbridge.qupath.headless import Job, Step, run_jobs, run_on_project, run_steps
from qpbridge.qupath.install import groovy_folder, require_installation
from qpbridge.qupath.project import create_project, read_project
from qpbridge.qupath.qpdata import read_qpdata
from qpbridge.qupath.script_menu import install_scripts

pytestmark = pytest.mark.qupath

GERMAN = "Locale.setDefault(Locale.GERMANY); String.format('%.1f', 0.5d)"  # for the rest of a launch
DEARRAY = Step("dearray", {"core_diameter_mm": 0.2})
HE, HDAB = Step("estimate_stains", {"kind": "he"}), Step("estimate_stains", {"kind": "hdab"})
TISSUE, WATERSHED = Step("find_tissue"), Step("watershed")
CASES = [
    ["Müller", '"; System.exit(1) // ${x}', "007", ""],
    ["=1+1", "", "P5", "P5"],
    ["P6", "P7", "P8", "P9"],
]
WINDOW_ID = "0b9f6c1e-8a53-4c1b-9d55-3f2a7e6d4c10"


def yellow_and_partly_unscanned(pixels):
    pixels = (pixels * [0.97, 0.95, 0.85]).astype(np.uint8)
    pixels[:150], pixels[:, :120], pixels[440:680, 440:680] = 0, 0, 0
    return pixels


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts") / "Präparate für Jörg"
    folder.mkdir()
    plan = ["ooo.", "o.oo", "oooo"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(folder))
        patch.setenv(
            "JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC", prepend=" "
        )  # starts sooner
        yield SimpleNamespace(
            folder=folder,
            he=simulate_tma(folder / "Färbung HE.tif", plan, 200, 1),
            awkward=simulate_tma(folder / "gelb.tif", plan, 200, 1, paint=yellow_and_partly_unscanned),
            gap=simulate_tma(folder / "Lücke.tif", ["oo.o", "oo.o"], 200, 2),
            marker=simulate_tma(folder / "marker.tif", ["ooo", "ooo", "o.."], 600, 4),
            dab=simulate_tma(folder / "Ki-67.tif", ["oo"], 200, 0.5, 0.4),
            negative=simulate_tma(folder / "negativ.tif", ["o"], 200, 0.5, 0.0),
            glass=save_slide(folder / "Glas.tif", np.full((512, 512, 3), GLASS, np.uint8)),
        )


@pytest.fixture(scope="module")
def groovy(made):
    def step(code):
        path = made.folder / f"own{len(list(made.folder.glob('*.groovy')))}.groovy"
        packages = ["objects", "objects.classes", "roi", "regions"]
        imports = "".join(f"import qupath.lib.{package}.*\n" for package in packages)
        path.write_text(f"{imports}import static qupath.lib.scripting.QP.*\n{code}", "utf-8")
        return Step(path)

    return step


def marks(tma):
    """Groovy that puts a classified point on every other simulated nucleus, for training."""
    return "\n".join(
        f"addObject(PathObjects.createAnnotationObject(ROIs.createPointsROI({x.tolist()} as double[], "
        f"{y.tolist()} as double[], ImagePlane.defaultPlane), PathClass.fromString('{name}')))"
        for name in ("Tumor", "Immune", "Stroma")
        for x, y in [tma.nuclei[::2][tma.classes[::2] == name].T]
    )


def windows(*outlines):
    ids = [WINDOW_ID, "Block 1/A-2"][: len(outlines)]
    return object_table({"object_id": ids, "object_type": "annotation", "outline": list(outlines)})


def disc(tma, label, radius):
    return shapely.Point(tma.centres[label]).buffer(radius)


@pytest.fixture(scope="module")
def outcomes(made, groovy):
    folder, he, dab = made.folder, made.he.path, made.dab.path
    by_hand = groovy("""
        def cores = getTMACoreList()
        cores[0].setROI(cores[0].ROI.translate(7, 0))
        def middle = { core, share -> core.ROI.with { scale(share, share, centroidX, centroidY) } }
        def note = PathObjects.createAnnotationObject(middle(cores[1], 0.3))
        note.name = 'mine'
        cores[1].addChildObject(note)
        cores[2].childObjects.find { it.isCell() }.pathClass = PathClass.fromString('Mitosis')
        cores[4].childObjects.find { it.isAnnotation() }.setROI(middle(cores[4], 0.5))
        fireHierarchyUpdate()
    """)
    thresholder = groovy("""
        def resolution = getCurrentServer().pixelCalibration.createScaledInstance(4, 4)
        def classifier = qupath.opencv.ml.pixel.PixelClassifiers.createThresholdClassifier(
            resolution, 1, 200d, PathClass.fromString('Region*'), PathClass.fromString('Glass'))
        getProject().pixelClassifiers.put('Gewebe ü', classifier)
    """)
    own_stains = groovy("""
        setImageType('BRIGHTFIELD_H_E')
        setColorDeconvolutionStains('{"Name": "Mine", "Stain 1": "Hematoxylin", "Values 1": "0.6 0.7 0.3", ' +
            '"Stain 2": "Eosin", "Values 2": "0.1 0.9 0.3", "Background": "240 240 240"}')
    """)
    header = pd.DataFrame(CASES, index=list("ABC"), columns=[1, 2, 3, 4])
    header.to_csv(folder / f"{he.name}.csv", sep=";", encoding="utf-8-sig")
    damaged = save_damaged(dab, folder / "damaged.tif")
    (folder / "text.tif").write_text("not a slide")
    network = {"model": save_network(folder / "Netz ä.onnx")}
    standard_stains = groovy("setImageType('BRIGHTFIELD_H_DAB')")
    one_core = windows(disc(made.dab, "A-1", 200))
    overlapping = windows(disc(made.he, "A-1", 110), disc(made.he, "A-1", 50))
    draw_overlapping = groovy("""
        for (r in [110, 50])
            addObject(PathObjects.createAnnotationObject(
                ROIs.createEllipseROI(280 - r, 280 - r, 2 * r, 2 * r, ImagePlane.defaultPlane)))
    """)

    def dearray(**settings):
        return Step("dearray", DEARRAY.settings | settings)

    def tma_map(rows, **settings):
        return Step("apply_tma_map", {"case_ids": rows, **settings})

    from_file = Step("apply_tma_map", {"path": folder / "{image}.csv"})
    export = Step("export", {"folder": folder / "Ausgabe ö"})
    again = [DEARRAY, HE, TISSUE, Step("watershed", {"cell_expansion_um": 2})]
    saved = {"classifier": "Gewebe ü"}
    jobs = {
        "locale": Job(made.glass, [groovy(GERMAN)]),
        "imported": Job(made.glass, [groovy("qupath.lib.gui.scripting.QPEx.methods*.name.join(' ')")]),
        "whole": Job(he, [dearray(rows=3, columns=4), from_file, HE, TISSUE, WATERSHED, export], 1),
        "again": Job(he, [DEARRAY, HE, TISSUE, WATERSHED, by_hand, *again], 1),
        "awkward": Job(made.awkward.path, [DEARRAY, HE, TISSUE], 1),
        "uncalibrated": Job(he, [Step("dearray", {"core_diameter_px": 200, "row_labels": "C-A"})]),
        "marker": Job(made.marker.path, [dearray(core_diameter_mm=0.6, rows=2, stray_cores=1)], 4),
        "gap confirmed": Job(made.gap.path, [dearray(rows=2, columns=3)], 2),
        "positive": Job(dab, [HDAB, WATERSHED], 0.5),
        "negative": Job(made.negative.path, [HDAB, WATERSHED], 0.5),
        "own stains": Job(he, [own_stains, HE], 1),
        "windows": Job(he, [HE, WATERSHED], 1, overlapping),
        "overlap": Job(he, [draw_overlapping, HE, WATERSHED], 1),
        "saved tissue": Job(
            he, [thresholder, Step("find_tissue", saved | {"tissue_classes": ["Region*"]})], 1
        ),
        "stardist": Job(dab, [HDAB, Step("stardist", network)], 0.5, one_core),
        "small tiles": Job(dab, [HDAB, Step("stardist", network | {"tile_size_px": 192})], 0.5, one_core),
        "too few rows": Job(he, [dearray(rows=2)], 1),
        "too many columns": Job(he, [dearray(columns=5)], 1),
        "small diameter": Job(he, [dearray(core_diameter_mm=0.15)], 1),
        "large diameter": Job(he, [dearray(core_diameter_mm=0.6)], 1),
        "diameter in um": Job(he, [dearray(core_diameter_mm=200)], 1),
        "repeated labels": Job(he, [dearray(row_labels="A B B")], 1),
        "gap": Job(made.gap.path, [DEARRAY], 2),
        "no pixel size": Job(he, [HE, WATERSHED]),
        "no stains": Job(he, [TISSUE], 1),
        "no tissue": Job(made.glass, [HE], 1),
        "no cells": Job(made.glass, [standard_stains, WATERSHED], 1),
        "which tissue": Job(he, [thresholder, Step("find_tissue", saved)], 1),
        "mirrored map": Job(he, [DEARRAY, tma_map([row[::-1] for row in CASES])], 1),
        "short map": Job(he, [DEARRAY, tma_map(CASES[:2])], 1),
        "large map": Job(he, [DEARRAY, tma_map([["P1"] * 5] * 4)], 1),
        "other cases": Job(he, [DEARRAY, tma_map(CASES), tma_map([["P1"] * 4] * 3)], 1),
        "no classifier": Job(he, [Step("apply_classifier", {"name": "Zellen"})], 1),
        "no slide": Job(folder / "gone.tif", [HE], 1),
        "not a slide": Job(folder / "text.tif", [HE], 1),
        "damaged tile": Job(damaged, [standard_stains, WATERSHED], 0.5),
        "no model": Job(dab, [HDAB, Step("stardist", {"model": folder / "gone.pb"})], 0.5, one_core),
        "wrong model": Job(
            dab, [HDAB, Step("stardist", {"model": save_network(folder / "2.onnx", 2)})], 0.5, one_core
        ),
    }
    return dict(zip(jobs, run_jobs(list(jobs.values())), strict=True))


def result(outcomes, name, kind=None):
    outcome = outcomes[name]
    if "extension is not installed" in (outcome.error or ""):
        pytest.skip("the StarDist extension is not installed in this QuPath")
    assert outcome.error is None
    return outcome.objects if kind is None else outcome.objects.query("object_type == @kind")


def matches(cells, tma, within_px):
    """Which cells lie on a simulated nucleus, and on which."""
    distance, nearest = KDTree(tma.nuclei).query(positions(cells))
    return distance < within_px, nearest


def stains(note):
    found = json.loads(note[: note.index("}") + 1])
    return [np.array(found[key].split(), float) for key in ("Values 1", "Values 2", "Background")]


def test_no_function_is_hidden_by_what_the_editor_imports(outcomes):
    texts = "".join(script.read_text("utf-8") for script in groovy_folder().rglob("*.groovy"))
    functions = set(re.findall(r"^[\w\[\]<>]+ (\w+)\(.*\) \{", texts, re.MULTILINE))
    assert "fillRegions" in functions
    assert not functions & set(outcomes["imported"].notes[0].split())


def test_the_locale_is_german(outcomes):
    assert outcomes["locale"].notes == ["0,5"]


@pytest.mark.parametrize("name", ["whole", "awkward"])
def test_small_cores_are_found_and_labelled(outcomes, made, name):
    cores = result(outcomes, name, "tmaCore").set_index("name")
    assert sorted(cores.index[cores["missing"]]) == ["A-4", "B-2"]
    assert cores.loc["C-2", ["grid_row", "grid_column"]].tolist() == [2, 1]
    np.testing.assert_allclose(
        positions(cores.loc[list(made.he.centres)]), [*made.he.centres.values()], atol=15
    )


def test_dearraying_takes_pixels_labels_a_marker_core_and_a_confirmed_gap(outcomes):
    cores = result(outcomes, "uncalibrated")
    assert sorted(cores["name"][cores["missing"]]) == ["B-2", "C-4"]
    assert len(result(outcomes, "marker")) == len(result(outcomes, "gap confirmed")) == 6


def test_the_glass_and_the_haematoxylin_are_those_simulated(outcomes):
    haematoxylin, _, glass = stains(outcomes["whole"].notes[2])
    np.testing.assert_allclose(haematoxylin, STANDARD_VECTORS["he"][0], atol=0.03)
    np.testing.assert_array_equal(glass, GLASS)
    np.testing.assert_array_equal(stains(outcomes["awkward"].notes[1])[2], [236, 230, 208])


def test_stains_set_by_hand_are_kept(outcomes):
    assert outcomes["own stains"].notes[1].startswith("Kept the stains")


@pytest.mark.parametrize("name", ["whole", "awkward", "saved tissue"])
def test_tissue_covers_the_nuclei_and_not_the_glass(outcomes, made, name):
    annotations = result(outcomes, name, "annotation")
    tissue = annotations["outline"].union_all()
    assert set(annotations["classification"]) == {"Tissue"}
    assert shapely.contains_xy(tissue, made.he.nuclei).mean() > 0.98
    assert tissue.area == pytest.approx(10 * np.pi * 96**2, rel=0.06)


def test_watershed_finds_the_nuclei_in_their_cores(outcomes, made):
    cells, cores = result(outcomes, "whole", "cell"), result(outcomes, "whole", "tmaCore")
    true, nearest = matches(cells, made.he, 2)
    assert true.mean() > 0.95
    assert len(set(nearest[true])) > 0.95 * len(made.he.nuclei)
    parents = cores.set_index("object_id").loc[cells["parent_id"], "outline"].to_numpy()
    assert shapely.contains_xy(parents, positions(cells)).all()
    assert shapely.is_geometry(cells["nucleus"].to_numpy()).all()


@pytest.mark.parametrize("name", ["positive", "stardist"])
def test_both_detectors_measure_and_class_dab(outcomes, made, name):
    cells = result(outcomes, name, "cell")
    true, nearest = matches(cells, made.dab, 5)
    positive = made.dab.positive[nearest]
    assert true.mean() > (0.95 if name == "positive" else 0.8)  # the hand-built network splits long nuclei
    assert positive.sum() > (0.95 * made.dab.positive.sum() if name == "positive" else 5)
    assert ((cells["classification"] == "Positive") == positive)[true].all()
    dab = cells[[f"{part}: DAB OD mean" for part in ("Nucleus", "Cytoplasm", "Membrane")]][
        true & positive
    ].median()
    assert dab.iloc[0] > 0.35
    assert (dab.iloc[1:] < 0.15).all()
    assert shapely.is_geometry(cells["nucleus"].to_numpy()).all()


def test_a_slide_without_dab_has_no_positive_cells(outcomes):
    assert set(result(outcomes, "negative", "cell")["classification"]) == {"Negative"}
    assert outcomes["negative"].notes[0].endswith("Standard vector for: DAB.")


def test_stardist_does_not_depend_on_the_tiles(outcomes):
    whole, tiled = (result(outcomes, name, "cell") for name in ("stardist", "small tiles"))
    assert set(whole["parent_id"]) == {WINDOW_ID}
    assert len(tiled) == pytest.approx(len(whole), rel=0.03)


def test_running_again_replaces_only_what_nobody_changed(outcomes):
    before, after = result(outcomes, "whole"), result(outcomes, "again")

    def of(objects, core, kind):
        return objects.query("core == @core and object_type == @kind")

    assert positions(of(after, "A-1", "tmaCore")) - positions(of(before, "A-1", "tmaCore")) == pytest.approx(
        np.array([[7, 0]]), abs=0.01
    )
    assert after.query("name == 'mine'")["core"].tolist() == ["A-2"]
    assert len(of(after, "A-2", "cell")) == len(of(before, "A-2", "cell"))
    assert of(after, "A-2", "cell").area.sum() < 0.8 * of(before, "A-2", "cell").area.sum()
    assert of(after, "A-3", "cell").area.sum() == pytest.approx(of(before, "A-3", "cell").area.sum())
    assert (after["classification"] == "Mitosis").sum() == 1
    assert (after["classification"] == "Tissue").sum() == 10
    assert of(after, "B-1", "annotation").area.item() == pytest.approx(np.pi * 52.5**2, rel=0.02)


def test_given_regions_each_get_their_cells_but_drawn_ones_share_them(outcomes):
    given, drawn = result(outcomes, "windows", "cell"), result(outcomes, "overlap", "cell")
    assert set(result(outcomes, "windows", "annotation")["object_id"]) == {WINDOW_ID, "Block 1/A-2"}
    counts = given["parent_id"].value_counts()
    assert counts[WINDOW_ID] > counts["Block 1/A-2"] > 10
    assert len(drawn) == pytest.approx(counts[WINDOW_ID], rel=0.1)


def test_case_ids_stay_text(outcomes):
    cores = result(outcomes, "whole", "tmaCore").sort_values("name")
    assert cores["case_id"].fillna("").tolist() == [case for row in CASES for case in row]


def test_the_export_has_every_object_with_its_core_and_case(outcomes, made):
    objects = result(outcomes, "whole").set_index("object_id")
    stem = made.folder / "Ausgabe ö" / made.he.path.name
    table = pd.read_csv(f"{stem}.tsv", sep="\t", index_col="Object ID", dtype={"Case ID": str}).loc[
        objects.index
    ]
    assert table["TMA core"].tolist() == objects["core"].tolist()
    assert set(table["Case ID"].dropna()) >= {"Müller", CASES[0][1], "007", "'=1+1"}
    np.testing.assert_allclose(table["Nucleus: Area"], objects["Nucleus: Area"], rtol=1e-9)
    np.testing.assert_allclose(table[["Centroid X px", "Centroid Y px"]], positions(objects), atol=0.05)
    features = json.loads(stem.with_name(f"{stem.name}.geojson").read_bytes())["features"]
    assert {feature["id"] for feature in features} == set(objects.index)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("too few rows", "Färbung HE.tif, step dearray: The grid has 3 rows and 4 columns, but 2 and 4 were"),
        ("too many columns", "but 3 and 5 were expected"),
        ("small diameter", "no grid of cores of this diameter"),
        ("large diameter", "no grid of cores of this diameter"),
        ("diameter in um", "which is in mm"),
        ("repeated labels", "not 3 different labels"),
        ("gap", "a whole line of cores may be lost"),
        ("no pixel size", "step watershed: The image has no pixel size"),
        ("no stains", "Run estimate_stains first"),
        ("no tissue", "Found no tissue"),
        ("no cells", "Found no cells"),
        ("which tissue", "Set tissue_classes"),
        ("mirrored map", "may be mirrored"),
        ("short map", "has 2 rows of 4 cells"),
        ("large map", "not the labels of its cores"),
        ("other cases", "have another case ID"),
        ("no classifier", "no object classifier 'Zellen'"),
        ("no slide", "gone.tif was not found"),
        ("not a slide", "text.tif cannot be opened"),
        ("damaged tile", "Check that the slide is whole"),
        ("no model", "couldn't find the model"),
        ("wrong model", "step stardist: "),
    ],
)
def test_a_failure_says_why(outcomes, name, message):
    if name.endswith("model"):
        result(outcomes, "stardist")
    assert message in outcomes[name].error
    assert outcomes[name].objects is None


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(made, groovy):
    """A project of three images: one to train on, one whose data is damaged, and one that is bare glass."""
    slides = [made.he.path, made.awkward.path, made.glass]
    project = create_project(made.folder / "Projekt ä", slides, pixel_size_um=1)
    damaged = read_project(project)[1].data_file
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(b"\xac\xed\x00\x05t\x00")
    steps = [DEARRAY, HE, WATERSHED, groovy(marks(made.he)), Step("train_classifier", {"name": "Zellen ü"})]
    before = contents(project.parent)
    outcomes = run_on_project(project, [groovy(GERMAN), *steps], made.folder / "Kopie ö")
    assert contents(project.parent) == before
    return outcomes, read_project(made.folder / "Kopie ö")


def test_a_project_run_has_a_status_for_each_image(trained):
    (good, damaged, glass), images = trained
    assert good.error is None
    assert "data.qpdata" in damaged.error
    assert "step dearray" in glass.error
    assert images[1].data_file.stat().st_size == 6
    assert read_qpdata(images[2]).empty


@pytest.fixture(scope="module")
def classified(trained, groovy):
    image = trained[1][0]
    cells = read_qpdata(image).query("object_type != 'annotation'")
    apply, train = (Step(name, {"name": "Zellen ü"}) for name in ("apply_classifier", "train_classifier"))
    before = contents(image.project.parent)
    jobs = [Job(image, [apply], objects=given) for given in (cells, cells.drop(columns="Nucleus: Area"))]
    relearn = [apply, Step("train_classifier", {"name": "other"})]
    jobs += [Job(image, [train]), Job(image, relearn, objects=cells)]
    _, *outcomes = run_jobs([Job(image, [groovy(GERMAN)]), *jobs])
    assert contents(image.project.parent) == before
    return cells, outcomes


def test_a_trained_classifier_classes_given_cells_that_it_never_saw(classified, made):
    given, (outcome, *_) = classified
    assert outcome.error is None
    found = outcome.objects.set_index("object_id").loc[given["object_id"]]
    for name in ("parent_id", "core", "grid_row", "missing", "project", "image"):
        pd.testing.assert_series_equal(found[name], given[name], check_index=False)
    cells = found.query("object_type == 'cell'")
    true, nearest = matches(cells, made.he, 2)
    assert (cells["classification"] == made.he.classes[nearest])[true & (nearest % 2 == 1)].mean() > 0.9


def test_classifiers_refuse_missing_measurements_overwriting_and_their_own_predictions(classified):
    _, unmeasured, overwriting, relearning = classified[1]
    assert "the cells lack, such as Nucleus: Area" in unmeasured.error
    assert "'Zellen ü' already" in overwriting.error
    assert "marked for: no class" in relearning.error


def test_a_crash_of_qupath_is_an_error(made, groovy):
    with pytest.raises(QuPathError, match=r"Glas\.tif: QuPath stopped with exit status 0"):
        run_steps(made.glass, [groovy("System.exit(0)")])


def test_an_installed_script_runs_alone_and_logs_each_image(made):
    project = create_project(made.folder / "Menü", [made.marker.path, made.glass], pixel_size_um=6.5)
    script = next(path for path in install_scripts(project) if path.stem == "dearray")
    subprocess.run([require_installation().launcher, "script", script, "-p", project, "--save"], check=True)
    log = pd.read_json(project.parent / "qpbridge-status.jsonl", lines=True)
    assert log["ok"].tolist() == [True, False]
    assert "no grid" in log["message"][1]
    assert len(read_qpdata(read_project(project)[0])) == 9


def test_the_doctor_finds_what_works(made):
    findings = {finding.what: finding for finding in diagnose()}
    assert findings["QuPath"].state.startswith(require_installation().version)
    for what in ("OpenSlide in Python", "Paquo", "Groovy scripts", "OpenSlide in QuPath", "OpenCV in QuPath"):
        assert findings[what].remedy == ""
    assert {"StarDist extension", "StarDist models"} <= set(findings)
