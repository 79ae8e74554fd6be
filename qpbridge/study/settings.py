"""Every setting of a study file. docs/study-file.md describes them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from qpbridge.objects.cell_table import CellTableLayout
from qpbridge.study.cluster_settings import ClusterSettings
from qpbridge.study.fields import File, Positive, Settings, Share, Texts, listed
from qpbridge.study.model_settings import ModelSettings
from qpbridge.study.slide_settings import (
    BackboneSettings,
    ExemplarSettings,
    LymphocyteSettings,
    MutationSettings,
    RiskSettings,
    SlideSettings,
    TumourSettings,
)

PIXEL_SIZES_UM = (0.05, 20.0)


Detector = Literal["stardist", "watershed"]
Script = Literal["dearray", "estimate_stains", "find_tissue", "stardist", "watershed"]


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
    bands_um: dict[Annotated[str, Field(pattern="^[A-Za-z0-9]+$")], tuple[float, float]] = {}

    @model_validator(mode="after")
    def _bands_run_outwards(self) -> Self:
        if any(start >= end for start, end in self.bands_um.values()):
            raise ValueError("give each band's lesser distance first; distances inside the edge are negative")
        return self


class TissueSettings(Settings):
    detect: bool = True
    classifier: str | None = None


class CellSettings(Settings):
    detector: Detector | None = None
    model: File | None = None
    model_pixel_size_um: Positive = 0.5
    classifier: str | None = None
    learn: Texts = []
    classes: dict[str, Texts] = {}
    check: str | None = None
    allow_mixed_detectors: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.learn and (self.classifier or len(set(self.learn)) < 2):
            raise ValueError("`learn` takes two or more classes, and cannot go with a saved `classifier`")
        return self


class MarkerSettings(Settings):
    compartment: Literal["nucleus", "cytoplasm", "membrane", "cell"] = "nucleus"
    threshold: Annotated[list[Positive], BeforeValidator(listed)] = [0.2, 0.4, 0.6]
    detector: Detector | None = None
    classifier: str | None = None
    learn: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.threshold) not in (1, 3) or self.threshold != sorted(set(self.threshold)):
            raise ValueError("give one `threshold`, or three in rising order for an H-score")
        if self.learn and self.classifier:
            raise ValueError("give `learn` or a saved `classifier`, not both")
        return self


class QualitySettings(Settings):
    check: bool = True
    most_lost_share: Share = 0.75
    most_folded_share: Share = 0.15
    most_blurred_share: Share = 0.5
    fewest_cells: Annotated[int, Field(ge=0)] | None = None
    most_area_cv: Positive | None = None
    every_section: bool = False


class RegistrationSettings(Settings):
    reference: str | None = None
    method: Literal["nonrigid", "affine", "rigid", "mi2021"] = "nonrigid"
    groups: list[Texts] | dict[str, list[Texts]] | None = None
    least_dice: Share = 0.6
    most_error_um: Positive = 10.0


class FeatureSettings(Settings):
    """Any other key is the name of a feature set, with that set's own settings."""

    model_config = ConfigDict(extra="allow")

    sets: Texts | None = None
    write_cells: bool = True

    @model_validator(mode="after")
    def _weights_beside_study(self, info: ValidationInfo) -> Self:
        for own in (self.model_extra or {}).values():
            if isinstance(own, dict) and isinstance(own.get("weights"), str):
                own["weights"] = TypeAdapter(File).validate_python(own["weights"], context=info.context)
        return self


class ClinicalSettings(Settings):
    file: File
    patient: str
    specimen: str | None = None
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
    within: Positive | None = None  # a time, for the event of [survival]

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if sum(rule is not None for rule in (self.levels, self.threshold, self.quantiles, self.within)) > 1:
            raise ValueError("give only one of `levels`, `threshold`, `quantiles` and `within`")
        if self.within and self.leave_out:
            raise ValueError("with `within`, leave patients out by a [[filter]]")
        if self.quantiles and self.quantiles[0] > self.quantiles[1]:
            raise ValueError("give the lower of the `quantiles` first")
        return self

    @property
    def is_numeric(self) -> bool:
        return self.threshold is not None or self.quantiles is not None


class SurvivalSettings(Settings):
    time: str
    event: str
    follow_up: str | None = None
    start: str | None = None  # a column of dates; `time` and `follow_up` are then dates too
    events: Texts = []
    censored: Texts = []
    adjust: Texts = []
    unit: Literal["days", "weeks", "months", "years"] | None = None
    horizon_years: Positive | None = None
    allow_missing_times: bool = False


class Study(Settings):
    format: Literal[1] = 1
    name: str = "Study"
    simulated: bool = False
    method: str = "mi2021"
    engine: Literal["builtin", "qupath"] = "builtin"
    sources: Annotated[list[File], BeforeValidator(listed), Field(min_length=1)]
    slide_folders: Annotated[list[File], BeforeValidator(listed)] = []
    image_table: File | None = None
    pixel_size_um: Annotated[float, Field(ge=PIXEL_SIZES_UM[0], le=PIXEL_SIZES_UM[1])] | None = None
    cell_table: CellTableLayout | None = None
    tma: TmaSettings | None = None
    regions: RegionSettings = RegionSettings()
    tissue: TissueSettings = TissueSettings()
    cells: CellSettings = CellSettings()
    markers: dict[str, MarkerSettings] = {}
    qupath: dict[Script, dict[str, Any]] = {}
    qupath_memory_gb: Positive | None = None
    quality: QualitySettings = QualitySettings()
    registration: RegistrationSettings = RegistrationSettings()
    features: FeatureSettings = FeatureSettings()
    clinical: Annotated[list[ClinicalSettings], BeforeValidator(listed)] = []
    filter: Annotated[list[FilterSettings], BeforeValidator(listed)] = []
    outcome: OutcomeSettings | None = None
    model: ModelSettings = ModelSettings()
    survival: SurvivalSettings | None = None
    characteristics: Texts = []
    cluster: ClusterSettings = ClusterSettings()
    mutations: MutationSettings | None = None
    slides: SlideSettings = SlideSettings()
    backbone: BackboneSettings = BackboneSettings()
    tumour: TumourSettings = TumourSettings()
    exemplars: ExemplarSettings = ExemplarSettings()
    lymphocytes: LymphocyteSettings = LymphocyteSettings()
    risk: RiskSettings = RiskSettings()
    # These are checked by the parts of qpanalysis that they belong to, which are slow to import.
    patches: dict[str, Any] = {}
    maps: dict[str, Any] = {}
    network: dict[str, Any] = {}
    search: dict[str, Any] | None = None
    training: dict[str, Any] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.outcome or self.filter or self.survival or self.characteristics) and not self.has_patients:
            raise ValueError("an outcome, a filter, survival and characteristics need a [[clinical]] table")
        if self.outcome and self.outcome.within and not self.predicts_the_event:
            raise ValueError("for `within`, the outcome's `column` must be the `event` of [survival]")
        detectors = {
            self.cells.detector,
            *(marker.detector or self.cells.detector for marker in self.markers.values()),
        }
        if self.cells.model and detectors == {"watershed"}:
            raise ValueError('a `model` under [cells] is for the detector "stardist"')
        if self.engine == "builtin" and (self.saved_classifiers or self.qupath):
            raise ValueError(
                'a classifier saved in QuPath, and settings for its scripts, need engine = "qupath"'
            )
        return self

    @property
    def has_patients(self) -> bool:
        return bool(self.clinical or self.mutations)

    @property
    def predicts_the_event(self) -> bool:
        outcome, survival = self.outcome, self.survival
        return bool(outcome and survival and outcome.column.casefold() == survival.event.casefold())

    @property
    def saved_classifiers(self) -> list[str]:
        names = self.tissue.classifier, self.cells.classifier, *(m.classifier for m in self.markers.values())
        return [name for name in names if name]

    def marker(self, stain: str) -> MarkerSettings:
        return self.markers.get(stain, MarkerSettings())

    def classing(self, stain: str, *, ihc: bool) -> CellSettings | MarkerSettings:
        """The settings that say how a stain's cells get their classes."""
        return self.marker(stain) if ihc else self.cells
