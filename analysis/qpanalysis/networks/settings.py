"""What to train, on what, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from numpy.typing import NDArray
from pydantic import Field

from qpanalysis.backbones import Backbone
from qpanalysis.features import Settings

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Block = Literal["vgg", "inception", "resnet", "attention"]


class Head(Settings):
    """A linear layer on a frozen backbone's features."""

    inputs: Count


class FineTuned(Settings):
    backbone: Backbone


class Plexus(Settings):
    """The defaults are the published network."""

    block: Block = "vgg"
    depth: Annotated[int, Field(ge=1, le=8)] = 6
    pathways: Annotated[int, Field(ge=2, le=8)] = 2
    junctions: Annotated[int, Field(ge=0, le=8)] = 1
    width: Annotated[int, Field(ge=1, le=32)] = 2
    pooling: Literal["average", "maximum"] = "average"
    transformer: bool = True
    seed: Seed = 1  # draws the junctions; this puts the first at the first level


Architecture = Head | FineTuned | Plexus


class Training(Settings):
    epochs: Count = 50
    patience: Count = 10
    batch: Annotated[int, Field(ge=2)] = 32
    rate: Annotated[float, Field(gt=0, le=1)] | None = None  # by default, one that suits the architecture
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    schedule: Literal["constant", "one_cycle"] = "constant"
    smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0
    augment: bool = True
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    tiles_per_patient: Count = 200  # drawn anew for each epoch
    seed: Seed = 0


class Search(Settings):
    budget: Annotated[int, Field(ge=1, le=1296)] = 50


@dataclass(frozen=True)
class Tiles:
    """An item a region. Each array is tiles × rows × columns × 3 bytes, or tiles × features."""

    arrays: Sequence[NDArray[Any]]
    positive: Sequence[bool]
    patients: Sequence[str]
