"""One trainer for every tile network. Each epoch has its own seed, so a resumed training ends alike."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from qpanalysis.arrays import Flags
from qpanalysis.backbones import device, reduced_precision
from qpanalysis.errors import AnalysisError
from qpanalysis.models import auc
from qpanalysis.networks.augmentation import augmented
from qpanalysis.networks.checkpoints import Progress
from qpanalysis.networks.hardware import tuned
from qpanalysis.networks.sampling import batch_count, batches, drawn, tile_table, validation_patients
from qpanalysis.networks.scoring import Standardise, as_inputs, build, check_tiles, in_batches
from qpanalysis.networks.settings import Architecture, FineTuned, Head, Plexus, Tiles, Training

_RISING_SHARE = 0.3  # of a one-cycle schedule
_VALUES_AT_ONCE = 2**22
_SCALING_TILES = 5000
_VALUES_TO_TIME = 2**20  # on a CPU, beyond which a step's time is in proportion
_SECONDS_TO_TIME = 0.2
_SECONDS_AN_EPOCH = 0.01  # to draw tiles and judge them, however few
_SCORING_COST = 0.3  # of a tile, beside learning from it

Monitor = Callable[[pd.Series], dict[str, float]]  # of the validation patients' mean scores


@dataclass(frozen=True)
class Trained:
    weights: bytes  # safetensors, from the epoch with the least validation loss
    curve: pd.DataFrame  # a row an epoch


@tuned()
def train(
    architecture: Architecture,
    tiles: Tiles,
    training: Training,
    *,
    checkpoint: Path | None = None,
    progress: Callable[[dict[str, float]], None] = lambda _: None,
    monitor: Monitor = lambda _: {},
    held_out: set[str] | None = None,
) -> Trained:
    """Training stops early by the loss in the patients `held_out`: by default, a share of each class."""
    table, most = tile_table(tiles), training.tiles_per_patient
    check_tiles(architecture, tiles.arrays)
    held = table["patient"].isin(
        held_out or validation_patients(table, training.validation_share, training.seed)
    )
    if held.all() or not held.any():
        raise AnalysisError("a network needs some patients to learn from, and others to be judged on")
    learning, validation = table[~held], drawn(table[held], most, np.random.default_rng(training.seed))
    torch.manual_seed(training.seed)
    state = _start(architecture, training)
    if isinstance(first := state.network.get_submodule("0"), Standardise):
        sample = drawn(learning, most, np.random.default_rng(training.seed))[:_SCALING_TILES]
        first.fit(as_inputs(next(batches(tiles, sample, _SCALING_TILES))[0]))
    job = repr((architecture, training, pd.util.hash_pandas_object(table.assign(held=held)).sum()))
    if checkpoint:
        state.resume(checkpoint, job)

    while (epoch := len(state.curve)) < training.epochs and _since_best(state.curve) < training.patience:
        generator = np.random.default_rng([training.seed, epoch])
        torch.manual_seed(generator.integers(2**31))
        loss = _learn(state, architecture, tiles, drawn(learning, most, generator), training)
        judged = _judge(state.network, tiles, validation, monitor)
        state.curve.append({"epoch": epoch + 1, "training_loss": loss, **judged})
        if not _since_best(state.curve):
            state.keep_as_best()
        if checkpoint and not isinstance(architecture, Head):  # a head is quicker to refit than to save
            state.save(checkpoint, job)
        progress(state.curve[-1])
    return Trained(safetensors.torch.save(state.best), pd.DataFrame(state.curve))


@tuned()
def estimate_seconds(
    architecture: Architecture, tiles: int, shape: tuple[int, ...], training: Training
) -> float:
    """For all the epochs, from the time of a few steps. Stopping early takes less."""
    state, values = _start(architecture, training), math.prod(shape)
    count = (
        min(training.batch, max(2, _VALUES_TO_TIME // values)) if device().type == "cpu" else training.batch
    )
    pixels = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    ends: list[float] = []  # the first step only warms up; the rest go on long enough to feel a busy machine
    while len(ends) < 3 or ends[-1] - ends[0] < _SECONDS_TO_TIME:
        _step(state, architecture, np.array(list(pixels)), np.arange(count) % 2 == 0, np.ones(2), training)
        ends.append(time.perf_counter())
    work = tiles * (1 - training.validation_share * (1 - _SCORING_COST))
    return (float(np.diff(ends).mean()) / count * work + _SECONDS_AN_EPOCH) * training.epochs


def _start(architecture: Architecture, training: Training) -> Progress:
    network = build(architecture)
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return Progress(network, torch.optim.AdamW(learned, weight_decay=training.weight_decay, fused=True))


def _rate(architecture: Architecture, training: Training, done: float) -> float:
    """`done` is the share of all the steps that has been taken."""
    if isinstance(architecture, Head):
        usual = 0.02 / math.sqrt(architecture.inputs)
    else:
        usual = 3e-5 if isinstance(architecture, FineTuned) else 1e-4
    phase = min(done / _RISING_SHARE, (1 - done) / (1 - _RISING_SHARE))
    cycle = 0.04 + 0.96 * math.sin(phase * math.pi / 2) ** 2 if training.schedule == "one_cycle" else 1
    return (training.rate or usual) * cycle


def _learn(
    state: Progress, architecture: Architecture, tiles: Tiles, rows: pd.DataFrame, training: Training
) -> float:
    """One epoch, and its mean loss."""
    state.network.train()
    weights = len(rows) / 2 / np.bincount(rows["positive"], minlength=2).clip(1)
    steps, losses = batch_count(len(rows), training.batch), []
    fresh = state.network.modules() if isinstance(architecture, Plexus) else ()
    norms = [layer for layer in fresh if isinstance(layer, nn.BatchNorm2d)]
    for step, batch in enumerate(batches(tiles, rows, training.batch)):
        done = (len(state.curve) + (step + 0.5) / steps) / training.epochs
        state.optimiser.param_groups[0]["lr"] = _rate(architecture, training, done)
        for norm in norms:  # or a short epoch would be judged with stale means and spreads
            norm.momentum = max(0.1, 1 / (step + 1))
        losses.append(_step(state, architecture, *batch, weights, training))
    return float(np.mean(losses))


def _step(
    state: Progress,
    architecture: Architecture,
    tiles: NDArray[Any],
    positive: Flags,
    weights: NDArray[Any],
    training: Training,
) -> float:
    inputs = as_inputs(tiles)
    inputs = augmented(inputs) if training.augment and inputs.ndim == 4 else inputs
    # Weighed by the true class, so that smoothing favours neither.
    targets, own = as_inputs(np.array([positive, weights[positive.astype(int)]]))
    smoothed = (targets - training.smoothing * torch.rand_like(targets)).abs()
    with reduced_precision() if isinstance(architecture, FineTuned) else nullcontext():
        logits = state.network(inputs).float()
    loss = nn.functional.binary_cross_entropy_with_logits(logits[:, 1] - logits[:, 0], smoothed, own)
    state.optimiser.zero_grad()
    torch.autograd.backward(loss)
    state.optimiser.step()
    return loss.item()


def _judge(network: nn.Module, tiles: Tiles, rows: pd.DataFrame, monitor: Monitor) -> dict[str, float]:
    network.eval()
    size = max(1, _VALUES_AT_ONCE // tiles.arrays[rows["region"].iloc[0]][0].size)
    logs = np.vstack(
        [in_batches(lambda x: network(x).log_softmax(1), x) for x, _ in batches(tiles, rows, size)]
    )
    if not np.isfinite(logs).all():
        raise AnalysisError("training diverged; lower its `rate`")
    positive, scores = rows["positive"].to_numpy(), np.exp(logs[:, 1])
    losses, right = -np.where(positive, logs[:, 1], logs[:, 0]), (scores >= 0.5) == positive
    classes = [own for own in (positive, ~positive) if own.any()]
    units = rows.groupby(["patient", "positive"]).ngroup().to_numpy()
    return {
        "validation_loss": float(np.mean([losses[own].mean() for own in classes])),
        "validation_accuracy": float(np.mean([right[own].mean() for own in classes])),
        "validation_auc": auc(scores, positive, units) if len(classes) == 2 else math.nan,
        **monitor(pd.Series(scores).groupby(rows["patient"].array).mean()),
    }


def _since_best(curve: list[dict[str, float]]) -> int:
    return len(curve) - 1 - int(np.argmin([row["validation_loss"] for row in curve])) if curve else 0
