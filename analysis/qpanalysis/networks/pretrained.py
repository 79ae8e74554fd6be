"""A timm model as a module from pixels to pooled features."""

from pathlib import Path

import timm
import torch
from torch import nn

from qpanalysis.errors import AnalysisError


class Pretrained(nn.Module):
    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        try:
            self.body = timm.create_model(name, num_classes=0)
        except RuntimeError as error:
            raise AnalysisError(f"timm has no model '{name}'; try one such as resnet50.a1_in1k") from error
        try:
            # timm reads safetensors, or a PyTorch file with `weights_only`, so neither can run code.
            lacking = timm.models.load_checkpoint(self.body, str(weights), strict=False).missing_keys
        except Exception as error:
            raise AnalysisError(
                f"{weights} does not hold weights for {name}; give those of that model"
            ) from error
        if lacking := [key for key in lacking if not key.endswith("num_batches_tracked")]:
            raise AnalysisError(
                f"{weights} lacks {lacking[0]}, so it is not for {name}; give those of that model"
            )
        config = timm.data.resolve_model_data_config(self.body)
        self.side = config["input_size"][1:] if self.body.pretrained_cfg.get("fixed_input_size") else None
        self.mean, self.spread = (
            nn.Buffer(torch.tensor(config[key]).view(1, 3, 1, 1)) for key in ("mean", "std")
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.side:
            pixels = nn.functional.interpolate(pixels, self.side, mode="bilinear", antialias=True)
        features: torch.Tensor = self.body((pixels - self.mean) / self.spread)
        return features
