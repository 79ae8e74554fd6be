"""A timm model as a module from pixels to pooled features."""

import operator
from pathlib import Path
from typing import Any

import timm
import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

from qpanalysis.backbones import device, has_bfloat16
from qpanalysis.errors import AnalysisError
from qpanalysis.networks.winograd import Winograd


class Pretrained(nn.Module):
    body: Any

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        self.name = name
        try:
            body: Any = timm.create_model(name, num_classes=0)
        except RuntimeError as error:
            raise AnalysisError(f"timm has no model '{name}'; try one such as resnet50.a1_in1k") from error
        self.body, config = body, body.pretrained_cfg
        self._load(weights)
        self.width = int(getattr(body, "head_hidden_size", None) or body.num_features)
        self.usual_size = config["input_size"][1:]
        self.resizes = config.get("fixed_input_size", False)
        self.mean, self.spread = (
            nn.Buffer(torch.tensor(config[key]).view(1, 3, 1, 1)) for key in ("mean", "std")
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.resizes:
            pixels = nn.functional.interpolate(pixels, self.usual_size, mode="bilinear", antialias=True)
        try:
            features: torch.Tensor = self.body((pixels - self.mean).div_(self.spread))
        except RuntimeError as error:
            if min(pixels.shape[2:]) >= min(self.usual_size) or isinstance(error, torch.OutOfMemoryError):
                raise
            raise AnalysisError(
                f"{self.name} cannot take tiles of {pixels.shape[2]} px; use about {self.usual_size[0]} px"
            ) from error
        return features

    def freeze(self) -> None:
        """Make it quick, at the price of never learning again."""
        self.eval().requires_grad_(False)
        try:
            body: Any = fuse(self.body, inplace=True)  # batch norm goes into the convolutions
        except Exception:  # not every model can be traced, and each fails in its own way
            body = self.body
        else:
            _add_in_place(body)
        self.body = body
        self.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Only in a traced body is it known which layers are simply called.
        if device().type == "cpu" and not has_bfloat16() and isinstance(body, fx.GraphModule):
            read = {node.target.rpartition(".")[0] for node in body.graph.find_nodes(op="get_attr")}
            for name, layer in list(body.named_modules()):
                if Winograd.suits(layer) and name not in read:
                    body.set_submodule(name, Winograd(layer))

    def _load(self, weights: Path | None) -> None:
        remedy = "give a safetensors or PyTorch file of that model's weights, and nothing else"
        try:
            # timm reads safetensors, or a PyTorch file with `weights_only`, so neither can run code.
            lacking, spare = timm.models.load_checkpoint(
                self.body, str(weights), strict=False, weights_only=True
            )
        except Exception as error:
            raise AnalysisError(f"{weights} does not hold weights for {self.name}; {remedy}") from error
        if lacking := [key for key in lacking if not key.endswith("num_batches_tracked")]:
            raise AnalysisError(f"{weights} lacks {lacking[0]}, so it is not for {self.name}; {remedy}")
        # A deeper model has every layer of a shallower. Spare heads are harmless, but spare blocks are not.
        stacks = tuple(
            f"{name}."
            for name, part in self.body.named_children()
            if isinstance(part, nn.Sequential | nn.ModuleList) and "head" not in name
        )
        if spare := [key for key in spare if key.startswith(stacks) and key.endswith(".weight")]:
            raise AnalysisError(f"{weights} has {spare[0]}, so it is not for {self.name}; {remedy}")


def _add_in_place(body: fx.GraphModule) -> None:
    """Tracing turns a residual block's `+=` into a new array. This turns it back."""
    layers = dict(body.named_modules())
    for node in body.graph.find_nodes(op="call_function", target=operator.add):
        made = node.args[0]
        if (
            isinstance(made, fx.Node)
            and len(made.users) == 1
            and type(layers.get(str(made.target))) is nn.Conv2d
        ):
            node.target = _added
    body.recompile()


def _added(fresh: torch.Tensor, other: Any) -> torch.Tensor:
    return fresh.add_(other) if getattr(other, "shape", None) == fresh.shape else fresh + other
