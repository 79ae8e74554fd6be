"""All that a training needs to go on from its last epoch, in one safetensors file."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn


@dataclass
class Progress:
    network: nn.Module
    optimiser: torch.optim.Optimizer
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights with the least validation loss
    curve: list[dict[str, float]] = field(default_factory=list)

    def keep_as_best(self) -> None:
        self.best = _plain(self.network.state_dict())

    def save(self, path: Path, job: str) -> None:
        parts = {"now": self.network.state_dict(), "best": self.best, **self.optimiser.state_dict()["state"]}
        tensors = _plain({f"{part}/{name}": one for part, own in parts.items() for name, one in own.items()})
        curve = json.dumps(self.curve)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.part")
        draft.write_bytes(
            safetensors.torch.save(tensors, {"curve": curve, "seal": _seal(tensors, curve, job)})
        )
        draft.replace(path)

    def resume(self, path: Path, job: str) -> None:
        """A checkpoint that is absent, damaged or from another `job` changes nothing."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                notes = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (OSError, safetensors.SafetensorError):
            return
        if notes.get("seal") != _seal(tensors, notes.get("curve", ""), job):
            return
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in tensors.items():
            parts[key.partition("/")[0]][key.partition("/")[2]] = value
        self.network.load_state_dict(parts.pop("now"))
        self.best, self.curve = parts.pop("best"), json.loads(notes["curve"])
        moments = {int(number): own for number, own in parts.items()}
        for number, own in moments.items():
            # The optimiser walks a parameter and its moments together, so they must lie alike in memory.
            parameter = self.optimiser.param_groups[0]["params"][number]
            own |= {name: torch.empty_like(parameter).copy_(own[name]) for name in ("exp_avg", "exp_avg_sq")}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _seal(tensors: dict[str, Tensor], curve: str, job: str) -> str:
    """safetensors notices a file that was cut short, but not a changed byte."""
    digest = hashlib.sha256(f"{job}{curve}".encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{value.shape}".encode())
        digest.update(value.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _plain(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
