"""One trainer for every tile network. Each epoch has its own seed, so a resumed training ends alike."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from qpanalysis.backbones import device, reduced_precision
from qpanalysis.errors import AnalysisError
from qpanalysis.models import auc
from qpanalysis.networks.augmentation import augmented
from qpanalysis.networks.checkpoints import Progress
from qpanalysis.networks.scoring import Standardise, as_inputs, build, in_batches
from qpanalysis.networks.settings import Architecture, FineTuned, Head, Tiles, Training

_RISING_SHARE = 0.3  # of a one-cycle schedule
_VALUES_AT_ONCE = 2**24

Monitor = Callable[[pd.Series], dict[str, float]]  # of the validation patients' mean scores


@dataclass(frozen=True)
class Trained:
    weights: bytes  # safetensors, from the epoch with the least validation loss
    curve: pd.DataFrame  # a row an epoch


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
    table = tile_table(tiles)
    held_out = held_out or validation_patients(table, training.validation_share, training.seed)
    learning = table[~table["patient"].isin(held_out)]
    validation = _drawn(
        table[table["patient"].isin(held_out)], training, np.random.default_rng(training.seed)
    )
    torch.manual_seed(training.seed)
    state = _start(architecture, training)
    if isinstance(first := next(state.network.children()), Standardise):
        sample = as_inputs(_gather(tiles, learning.iloc[:: 1 + len(learning) // 5000]))
        first.mean[:], first.spread[:] = sample.mean(0), sample.std(0) + 1e-2 * sample.std(0).mean() + 1e-12
    if checkpoint:
        state.resume(checkpoint)

    while (epoch := len(state.curve)) < training.epochs and _since_best(state.curve) < training.patience:
        generator = np.random.default_rng([training.seed, epoch])
        torch.manual_seed(generator.integers(2**31))
        rows = _drawn(learning, training, generator)
        loss = _learn(state, tiles, rows, training, epoch, _rate(architecture, training))
        state.curve.append(
            {"epoch": epoch + 1, "training_loss": loss, **_judge(state.network, tiles, validation, monitor)}
        )
        if not _since_best(state.curve):
            state.keep_as_best()
        if checkpoint and not isinstance(architecture, Head):  # a head is quicker to refit than to save
            state.save(checkpoint)
        progress(state.curve[-1])
    return Trained(safetensors.torch.save(state.best), pd.DataFrame(state.curve))


def estimate_seconds(
    architecture: Architecture, tiles: int, shape: tuple[int, ...], training: Training
) -> float:
    """For all the epochs, from the time of one step."""
    state = _start(architecture, training)
    count = training.batch if np.prod(shape) < 2**16 or device().type != "cpu" else 2
    inputs, targets = np.zeros((count, *shape), np.uint8), torch.zeros(count, device=device())
    for _ in range(2):  # the first warms up
        start = time.perf_counter()
        _step(state, inputs, targets, torch.ones(2, device=device()), training)
    return (time.perf_counter() - start) / count * tiles * training.epochs


def tile_table(tiles: Tiles) -> pd.DataFrame:
    """A row a tile: its `region`, its `place` there, its `patient` and whether it is `positive`."""
    sizes = [len(array) for array in tiles.arrays]
    regions = pd.DataFrame(
        {"region": range(len(sizes)), "patient": tiles.patients, "positive": tiles.positive}
    )
    table = regions.loc[regions.index.repeat(sizes)].reset_index(drop=True)
    return table.assign(place=table.groupby("region").cumcount())


def validation_patients(table: pd.DataFrame, share: float, seed: int) -> set[str]:
    """Each class keeps a patient to learn from."""
    classes, generator = table.groupby("patient")["positive"].mean() >= 0.5, np.random.default_rng(seed)
    if classes.nunique() < 2 or len(classes) < 3:
        raise AnalysisError("a network needs tiles from both classes, and from three patients; add patients")
    return {
        patient
        for _, own in classes.groupby(classes)
        for patient in generator.permutation(own.index)[: min(math.ceil(share * len(own)), len(own) - 1)]
    }


def _start(architecture: Architecture, training: Training) -> Progress:
    network = build(architecture)
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return Progress(network, torch.optim.AdamW(learned, weight_decay=training.weight_decay, fused=True))


def _rate(architecture: Architecture, training: Training) -> float:
    if isinstance(architecture, Head):
        return training.rate or 0.02 / math.sqrt(architecture.inputs)
    return training.rate or (3e-5 if isinstance(architecture, FineTuned) else 1e-4)


def _drawn(table: pd.DataFrame, training: Training, generator: np.random.Generator) -> pd.DataFrame:
    """In a random order, with no more of a patient's tiles than the limit."""
    shuffled = table.iloc[generator.permutation(len(table))]
    drawn = shuffled.groupby("patient").head(training.tiles_per_patient)
    return drawn.iloc[generator.permutation(len(drawn))]


def _gather(tiles: Tiles, rows: pd.DataFrame) -> NDArray[Any]:
    arrays = [np.asarray(array) for array in tiles.arrays]
    return np.array(
        [arrays[region][place] for region, place in zip(rows["region"], rows["place"], strict=True)]
    )


def _loads(tiles: Tiles, rows: pd.DataFrame, multiple: int) -> Iterator[tuple[NDArray[Any], pd.DataFrame]]:
    """The tiles, as many whole batches at a time as fit in a little memory."""
    size = multiple * max(1, _VALUES_AT_ONCE // (multiple * int(np.prod(tiles.arrays[0].shape[1:]))))
    for start in range(0, len(rows), size):
        yield _gather(tiles, rows.iloc[start : start + size]), rows.iloc[start : start + size]


def _learn(
    state: Progress, tiles: Tiles, rows: pd.DataFrame, training: Training, epoch: int, rate: float
) -> float:
    state.network.train()
    counts = np.bincount(rows["positive"], minlength=2).clip(1)
    weights, losses = (
        torch.tensor(len(rows) / 2 / counts, dtype=torch.float32, device=device()),
        list[float](),
    )
    for inputs, own in _loads(tiles, rows, training.batch):
        targets = torch.tensor(own["positive"].to_numpy(np.float32), device=device())
        for start in range(0, len(inputs) - 1, training.batch):  # batch norm cannot learn from one tile
            done = (
                epoch + (len(losses) + 0.5) * training.batch / (len(rows) + training.batch)
            ) / training.epochs
            phase = min(done / _RISING_SHARE, (1 - done) / (1 - _RISING_SHARE))
            cycle = (
                0.04 + 0.96 * math.sin(phase * math.pi / 2) ** 2 if training.schedule == "one_cycle" else 1
            )
            state.optimiser.param_groups[0]["lr"] = rate * cycle
            batch = slice(start, start + training.batch)
            losses.append(_step(state, inputs[batch], targets[batch], weights, training))
    if not np.isfinite(losses).all():
        raise AnalysisError("training diverged; lower its `rate`")
    return float(np.mean(losses))


def _step(
    state: Progress, tiles: NDArray[Any], targets: Tensor, weights: Tensor, training: Training
) -> float:
    inputs = as_inputs(tiles)
    inputs = augmented(inputs) if training.augment and inputs.ndim == 4 else inputs
    smoothed = (targets - training.smoothing * torch.rand_like(targets)).abs()
    with reduced_precision():
        logits = state.network(inputs).float()
    # Weighed by the true class, so that smoothing favours neither.
    each = nn.functional.cross_entropy(logits, torch.stack([1 - smoothed, smoothed], 1), reduction="none")
    loss = (each * weights[targets.long()]).mean()
    state.optimiser.zero_grad()
    torch.autograd.backward(loss)
    state.optimiser.step()
    return loss.item()


def _judge(network: nn.Module, tiles: Tiles, rows: pd.DataFrame, monitor: Monitor) -> dict[str, float]:
    network.eval()
    logs = np.vstack(
        [in_batches(lambda x: network(x).log_softmax(1), part) for part, _ in _loads(tiles, rows, 1)]
    )
    positive, scores = rows["positive"].to_numpy(), np.exp(logs[:, 1])
    each = pd.DataFrame(
        {"loss": -np.where(positive, logs[:, 1], logs[:, 0]), "right": (scores >= 0.5) == positive}
    )
    balanced, units = (
        each.groupby(positive).mean().mean(),
        rows.groupby(["patient", "positive"]).ngroup().to_numpy(),
    )
    return {
        "validation_loss": float(balanced["loss"]),
        "validation_accuracy": float(balanced["right"]),
        "validation_auc": auc(scores, positive, units) if 0 < positive.mean() < 1 else math.nan,
        **monitor(pd.Series(scores).groupby(rows["patient"].array).mean()),
    }


def _since_best(curve: list[dict[str, float]]) -> int:
    return len(curve) - 1 - int(np.argmin([row["validation_loss"] for row in curve])) if curve else 0
