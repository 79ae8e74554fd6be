"""All that a training needs to go on from its last epoch, in one safetensors file."""

import json
from collections import defaultdict
from contextlib import suppress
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

    def save(self, path: Path) -> None:
        parts = {"now": self.network.state_dict(), "best": self.best, **self.optimiser.state_dict()["state"]}
        tensors = {f"{part}/{name}": value for part, own in parts.items() for name, value in own.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.part")
        draft.write_bytes(safetensors.torch.save(_plain(tensors), {"curve": json.dumps(self.curve)}))
        draft.replace(path)

    def resume(self, path: Path) -> None:
        """A checkpoint that is absent or damaged changes nothing."""
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        with suppress(OSError, safetensors.SafetensorError):
            for key, value in safetensors.torch.load(path.read_bytes()).items():
                parts[key.partition("/")[0]][key.partition("/")[2]] = value.clone()
            with safetensors.safe_open(path, "pt") as file:
                self.curve = json.loads(file.metadata()["curve"])
            self.network.load_state_dict(parts.pop("now"))
            self.best = parts.pop("best")
            moments = {int(number): own for number, own in parts.items()}
            for parameter, own in (
                (self.optimiser.param_groups[0]["params"][n], o) for n, o in moments.items()
            ):
                # The optimiser walks a parameter and its moments together, so they must lie alike in memory.
                own |= {
                    name: torch.empty_like(parameter).copy_(own[name]) for name in ("exp_avg", "exp_avg_sq")
                }
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _plain(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
