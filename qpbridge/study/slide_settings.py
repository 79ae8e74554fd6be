"""The settings of the methods that work on whole slides. Their defaults for each method are in methods/."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from qpbridge.study.fields import File, Positive, Settings, Texts

Ablation = Literal["no_detection", "no_normalisation", "no_clustering", "lbp"]
Bin = Annotated[int, Field(ge=1, le=10)]
TileSide = Annotated[float, Field(ge=16, le=4096)]
Resolution = Annotated[float, Field(ge=0.2, le=16)]


def _finds_a_patient(pattern: str) -> str:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression ({error})") from error
    if "patient" not in compiled.groupindex and (compiled.groups != 1 or compiled.groupindex):
        raise ValueError("put the patient's ID in brackets, as in '^(P[0-9]+)_', or name it: (?P<patient>…)")
    return pattern


class SlideSettings(Settings):
    patient_pattern: Annotated[str, Field(max_length=500), AfterValidator(_finds_a_patient)] | None = None
    leave_out: Texts = []
    several: Literal["all", "first"] = "all"
    palest: Annotated[float, Field(gt=0, lt=255)] = 210
    least_area_mm2: Positive = 0.25
    pen: bool = True
    blur: bool = True


class MutationSettings(Settings):
    file: File
    variant_types: Texts = ["SNP"]


class BackboneSettings(Settings):
    name: str = "resnet50.a1_in1k"
    weights: File | None = None
    fine_tune: bool = False


class ExampleSettings(Settings):
    """The classes of the annotations that teach a tile classifier."""

    learn: Texts = []
    against: Texts = []  # if none, the rest of the tissue on the annotated slides

    @model_validator(mode="after")
    def _has_both_sides(self) -> Self:
        if self.against and not self.learn:
            raise ValueError("`against` needs `learn`")
        return self


class TumourSettings(ExampleSettings):
    kernel: Literal["rbf", "cubic"] = "rbf"


class ExemplarSettings(Settings):
    tile_um: TileSide = 512
    texture_pixel_size_um: Resolution = 2.0
    pixel_size_um: Resolution = 0.5
    distance: Literal["squared", "plain"] = "squared"
    standardise: bool = False
    ablations: list[Ablation] = []
    other_backbones: Texts = []


class LymphocyteSettings(ExampleSettings):
    model: File | None = None
    cells: Texts = []
    least_cells: Annotated[int, Field(ge=1)] = 2

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.learn, self.model, self.cells))) > 1:
            raise ValueError("give only one of `learn`, `model` and `cells`")
        return self


class RiskSettings(Settings):
    tile_px: Annotated[int, Field(ge=32, le=2048)] = 512
    pixel_size_um: Resolution = 1.013
    most_tiles: Annotated[int, Field(ge=10)] = 500
    bins: tuple[Bin, Bin] | None = None
    centre: Literal["reference", "cohort"] = "reference"
    threshold: Literal["median", "mean_plus_sd", "literal"] = "median"
    screen: Texts = []
    strata: Texts = []

    @model_validator(mode="after")
    def _two_bins(self) -> Self:
        if self.bins and self.bins[0] == self.bins[1]:
            raise ValueError("give two different `bins`")
        return self
