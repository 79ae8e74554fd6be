from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from qpanalysis import backbones, networks
from qpanalysis.errors import AnalysisError
from qpanalysis.networks import FineTuned, Head, Plexus, Search, Tiles, Training

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from qpanalysis.networks import augmentation, sampling, search, trainer  # noqa: E402

SHALLOW = Plexus(depth=2)
SHORT = Training(epochs=3, batch=16, rate=3e-3, smoothing=0.25, schedule="one_cycle", tiles_per_patient=4)


def simulated_pixels(seed=0, patients=8, tiles=6, side=16):
    """Positive tiles are mostly dark."""
    generator, positive = np.random.default_rng(seed), [n % 2 == 1 for n in range(patients)]
    arrays = [
        (255 * generator.random((tiles, side, side, 3)) ** (1 + 2 * p)).astype(np.uint8) for p in positive
    ]
    return Tiles(arrays, positive, [f"P{n}" for n in range(patients)])


def simulated_features(seed=0, patients=20, tiles=10, width=96, effect=2.0, every=2):
    generator, positive = np.random.default_rng(seed), [n % every == 0 for n in range(patients)]
    arrays = [50 + 7 * (generator.normal(size=(tiles, width)) + p * effect / width**0.5) for p in positive]
    return Tiles(arrays, positive, [f"P{n}" for n in range(patients)])


def flat(tiles):
    return np.vstack(tiles.arrays), np.repeat(tiles.positive, [len(array) for array in tiles.arrays])


def auc_of(architecture, trained, tiles):
    inputs, positive = flat(tiles)
    return roc_auc_score(positive, networks.score_tiles(architecture, trained.weights, [inputs])[0])


def broken_off(architecture, path, training=SHORT):
    def stop(row):
        if row["epoch"] == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        networks.train(architecture, simulated_pixels(), training, checkpoint=path, progress=stop)


def finished(architecture, path=None, training=SHORT):
    """The result, and the epochs that were run for it."""
    rows = []
    trained = networks.train(
        architecture, simulated_pixels(), training, checkpoint=path, progress=rows.append
    )
    return trained.weights, trained.curve.to_dict(), [row["epoch"] for row in rows]


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "untrained.safetensors"
    return FineTuned(backbone=backbones.untrained(backbones.SMALL_BACKBONE, path, 0))


@pytest.mark.parametrize("kind", ["vgg", "inception", "resnet", "attention", "fine-tuned"])
def test_a_resumed_training_ends_with_the_bytes_of_an_unbroken_one(tmp_path, fine_tuned, kind):
    architecture = fine_tuned if kind == "fine-tuned" else Plexus(block=kind, depth=2)
    weights, curve, _ = finished(architecture)
    broken_off(architecture, tmp_path / "checkpoint")
    assert finished(architecture, tmp_path / "checkpoint") == (weights, curve, [3])


def test_the_seed_alone_decides():
    assert (
        finished(SHALLOW)
        == finished(SHALLOW)
        != finished(SHALLOW, None, SHORT.model_copy(update={"seed": 1}))
    )


def test_a_damaged_or_foreign_checkpoint_is_ignored(tmp_path):
    path, expected = tmp_path / "checkpoint", finished(SHALLOW)
    broken_off(SHALLOW, path)
    sound = path.read_bytes()
    broken_off(SHALLOW, path, SHORT.model_copy(update={"seed": 1}))
    changed = sound[:-99] + bytes([sound[-99] ^ 1]) + sound[-98:]
    for content in b"", sound[:-9], changed, path.read_bytes(), expected[0]:
        path.write_bytes(content)
        assert finished(SHALLOW, path) == expected


@pytest.mark.parametrize(
    ("architecture", "make"), [(SHALLOW, simulated_pixels), (Head(inputs=96), simulated_features)]
)
def test_validation_patients_never_reach_the_weights(architecture, make):
    tiles, other, once = make(0), make(1), Training(epochs=1)
    held = sampling.validation_patients(sampling.tile_table(tiles), once.validation_share, once.seed)
    swapped = [(other if name in held else tiles).arrays[n] for n, name in enumerate(tiles.patients)]
    first, second = (networks.train(architecture, t, once) for t in (tiles, replace(tiles, arrays=swapped)))
    assert first.weights == second.weights
    assert first.curve["validation_loss"][0] != second.curve["validation_loss"][0]


def test_a_patients_regions_stay_together_and_the_monitor_sees_their_mean():
    tiles = simulated_features()
    tiles, seen = replace(tiles, patients=[f"P{n % 10}" for n in range(20)]), []
    trained = networks.train(
        Head(inputs=96), tiles, Training(epochs=1), monitor=lambda means: seen.append(means) or {"c": 0.5}
    )
    scores = np.reshape(networks.score_tiles(Head(inputs=96), trained.weights, tiles.arrays), (2, 10, 10))
    assert len(seen[0]) == 2
    np.testing.assert_allclose(
        seen[0], [scores[:, int(name[1:])].mean() for name in seen[0].index], rtol=1e-5
    )
    assert trained.curve["c"].tolist() == [0.5]


def test_a_rare_class_weighs_as_much_as_a_common_one():
    tiles = simulated_features(patients=50, tiles=40, width=4, effect=0, every=10)
    trained = networks.train(Head(inputs=4), tiles, Training(epochs=5))
    assert abs(np.mean(networks.score_tiles(Head(inputs=4), trained.weights, tiles.arrays)) - 0.5) < 0.07


def test_training_stops_early_and_keeps_its_best_epoch():
    tiles, head = simulated_features(effect=0.5), Head(inputs=96)
    trained = networks.train(head, tiles, Training(patience=3, rate=0.01), held_out={"P0", "P1"})
    losses = trained.curve["validation_loss"]
    assert losses.argmin() + 1 + 3 == len(losses) < 50
    positive, negative = networks.score_tiles(head, trained.weights, tiles.arrays[:2])
    assert -(np.log(positive).mean() + np.log1p(-negative).mean()) / 2 == pytest.approx(
        losses.min(), abs=1e-5
    )


@pytest.mark.parametrize(("tiles", "width", "effect"), [(5, 96, 3), (5, 2048, 8), (100, 512, 2)])
def test_a_head_learns_as_well_as_logistic_regression(tiles, width, effect):
    known, new = (simulated_features(seed, 20, n, width, effect) for seed, n in ((0, tiles), (1, 25)))
    inputs, positive = flat(known)
    rival = LogisticRegression().fit(inputs - 50, positive, np.full(len(inputs), 1e-4))
    expected = roc_auc_score(flat(new)[1], rival.decision_function(flat(new)[0]))
    trained = networks.train(Head(inputs=width), known, Training())
    assert auc_of(Head(inputs=width), trained, new) > expected - 0.06 > 0.7


def test_a_backbone_is_fine_tuned(fine_tuned):
    trained = networks.train(fine_tuned, simulated_pixels(side=40), Training(epochs=8, batch=12, rate=1e-3))
    assert auc_of(fine_tuned, trained, simulated_pixels(1, side=40)) > 0.95
    described = networks.describe_tiles(fine_tuned, trained.weights, simulated_pixels().arrays[0])
    assert described.shape == (6, fine_tuned.backbone.width)


def test_the_search_ranks_a_budget_of_the_grid():
    assert np.prod([len(values) for values in search.GRID.values()]) == 1296
    ranking, best = networks.search_architectures(simulated_pixels(tiles=2, side=48), Search(budget=2))
    assert len(ranking.drop_duplicates(list(search.GRID))) == 2
    assert ranking["balanced_accuracy"].is_monotonic_decreasing
    assert best.model_dump(exclude={"seed"}) == ranking.iloc[0, :-1].to_dict()


def test_augmentation_gives_each_tile_its_own_view_and_leaves_the_original():
    torch.manual_seed(0)
    pixels = torch.linspace(0.2, 0.8, 32).expand(16, 3, 32, 32).clone()
    before, views = pixels.clone(), augmentation.augmented(pixels)
    assert torch.equal(pixels, before)
    assert len(views.flatten(1).unique(dim=0)) == 16
    assert (views.mean((1, 2, 3)) - 0.5).abs().max() < 0.2


def test_regions_without_tiles_are_passed_over():
    tiles = simulated_features()
    tiles = replace(tiles, arrays=[np.empty((0, 96)), *tiles.arrays[1:]])
    trained = networks.train(Head(inputs=96), tiles, Training(epochs=1))
    assert [len(s) for s in networks.score_tiles(Head(inputs=96), trained.weights, tiles.arrays[:2])] == [
        0,
        10,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positive": [True] * 20}, "both classes"),
        ({"patients": ["A", "B"] * 10}, "three patients"),
        ({"patients": ["A"]}, "one class and one patient"),
        ({"arrays": [np.ones((3, 95))] * 20}, "takes 96 features"),
        ({"arrays": [np.ones((3, 95)), np.ones((3, 96))] * 10}, "one shape"),
        ({"arrays": [np.full((3, 96), np.nan)] * 20}, "not numbers"),
    ],
)
def test_unfit_tiles_are_refused(change, message):
    with pytest.raises(AnalysisError, match=message):
        networks.train(Head(inputs=96), replace(simulated_features(), **change), Training())


def test_anothers_weights_are_refused():
    weights = networks.train(Head(inputs=96), simulated_features(), Training(epochs=1)).weights
    for wrong in weights, weights[:50]:
        with pytest.raises(AnalysisError, match="damaged, or are another's"):
            networks.score_tiles(SHALLOW, wrong, simulated_pixels().arrays)


def test_the_estimate_follows_the_steps_and_the_epochs(monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(trainer, "time", SimpleNamespace(perf_counter=lambda: next(clock)))  # a second a step
    seconds = networks.estimate_seconds(Head(inputs=8), 3200, (8,), Training(epochs=10))
    assert 0.8 * 100 * 10 < seconds < 100 * 10
