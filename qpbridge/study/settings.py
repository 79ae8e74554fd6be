"""Every setting of a study file. docs/study-file.md describes them."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from qpbridge.objects.cell_table import CellTableLayout

PIXEL_SIZES_UM = (0.05, 20.0)


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", Path(str(path).replace("\\", "/")).expanduser())


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


File = Annotated[Path, AfterValidator(_beside_study)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class MapSettings(Settings):
    file: File
    sheet: str | None = None
    block: str | None = None
    block_column: str | None = None
    core_column: str | None = None
    patient_column: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.block is None) == (self.block_column is None):
            raise ValueError("give either `block`, or for a list that covers several blocks, `block_column`")
        if (self.core_column is None) != (self.patient_column is None) or (
            self.block_column and not self.core_column
        ):
            raise ValueError("a map in the form of a list needs both `core_column` and `patient_column`")
        return self


class TmaSettings(Settings):
    core_diameter_mm: Annotated[float, Field(gt=0, le=20)] | None = None
    map: list[MapSettings] = []


class RegionSettings(Settings):
    kind: Literal["cores", "annotations", "images"] | None = None
    include: Texts = []
    ignore: Texts = ["Ignore*"]


class TissueSettings(Settings):
    detect: bool = True
    classifier: str | None = None


class CellSettings(Settings):
    detector: Literal["watershed", "stardist"] = "watershed"
    model: File | None = None
    classifier: str | None = None
    classes: dict[str, Texts] = {}
    allow_mixed_detectors: bool = False


class MarkerSettings(Settings):
    threshold: Positive = 0.2


class RegistrationSettings(Settings):
    reference: str | None = None
    min_dice: Share = 0.8


class FeatureSettings(Settings):
    """Any other key is the name of a feature set, with that set's own settings."""

    model_config = ConfigDict(extra="allow")

    sets: Texts | None = None
    write_cells: bool = True


class ClinicalSettings(Settings):
    file: File
    patient: str
    sheet: str | None = None


class FilterSettings(Settings):
    column: str
    one_of: Texts | None = None
    none_of: Texts | None = None
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    keep_unknown: bool = False

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if not self.model_fields_set - {"column", "keep_unknown"}:
            raise ValueError("give a rule: one_of, none_of, above, at_least, below or at_most")
        return self


class OutcomeSettings(Settings):
    column: str
    levels: Annotated[dict[str, Texts], Field(min_length=2, max_length=2)] | None = None
    threshold: float | None = None
    quantiles: tuple[Share, Share] | None = None
    positive: str | None = None
    leave_out: Texts = []

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if sum(rule is not None for rule in (self.levels, self.threshold, self.quantiles)) > 1:
            raise ValueError("give only one of `levels`, `threshold` and `quantiles`")
        if self.quantiles and self.quantiles[0] > self.quantiles[1]:
            raise ValueError("give the lower of the `quantiles` first")
        return self


class ModelSettings(Settings):
    cohorts: Texts | None = None
    feature_count: Annotated[int, Field(ge=1)] = 10
    folds: Annotated[int, Field(ge=2)] = 5
    repeats: Annotated[int, Field(ge=1, le=1000)] = 10
    permutations: Annotated[int, Field(ge=0, le=100_000)] = 199
    split: Literal["patient", "row"] = "patient"
    seed: Annotated[int, Field(ge=0)] = 0


class Study(Settings):
    format: Literal[1] = 1
    name: str = "Study"
    simulated: bool = False
    method: str = "mi2021"
    engine: Literal["builtin", "qupath"] = "builtin"
    sources: Annotated[list[File], BeforeValidator(_listed), Field(min_length=1)]
    slide_folders: Annotated[list[File], BeforeValidator(_listed)] = []
    image_table: File | None = None
    pixel_size_um: Annotated[float, Field(ge=PIXEL_SIZES_UM[0], le=PIXEL_SIZES_UM[1])] | None = None
    cell_table: CellTableLayout | None = None
    tma: TmaSettings | None = None
    regions: RegionSettings = RegionSettings()
    tissue: TissueSettings = TissueSettings()
    cells: CellSettings = CellSettings()
    markers: dict[str, MarkerSettings] = {}
    registration: RegistrationSettings = RegistrationSettings()
    features: FeatureSettings = FeatureSettings()
    clinical: Annotated[list[ClinicalSettings], BeforeValidator(_listed)] = []
    filter: Annotated[list[FilterSettings], BeforeValidator(_listed)] = []
    outcome: OutcomeSettings | None = None
    model: ModelSettings = ModelSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.outcome or self.filter) and not self.clinical:
            raise ValueError("an outcome or a filter needs a [[clinical]] table")
        if self.engine == "builtin" and (self.tissue.classifier or self.cells.classifier):
            raise ValueError('a classifier saved in QuPath needs engine = "qupath"')
        if self.cells.detector == "stardist" and (self.engine == "builtin" or not self.cells.model):
            raise ValueError('the detector "stardist" needs engine = "qupath" and a `model` under [cells]')
        return self
