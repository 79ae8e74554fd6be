"""The settings under [model]."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from qpbridge.study.fields import Settings, Texts, listed

_Counts = Annotated[list[Annotated[int, Field(ge=1)]], BeforeValidator(listed)]
_Values = dict[str, Annotated[list[float], BeforeValidator(listed)]]


class Variant(Settings):
    """What a rival model does differently."""

    families: Texts | None = None
    selector: str | None = None
    selector_settings: dict[str, float] | None = None
    classifier: Texts | None = None
    settings: _Values | None = None
    feature_count: _Counts | None = None


class ModelSettings(Settings):
    cohorts: Texts | None = None
    external: Texts = []
    families: Texts | None = None
    strategy: Literal["I", "II", "III", "IV", "V"] | None = None
    predictors: Texts = []
    allow_predictors: Texts = []
    compare: bool = True
    selector: str = "mrmr"
    classifier: Texts = ["svm_rbf"]
    settings: _Values = {}
    selector_settings: dict[str, float] = {}
    feature_count: _Counts | None = None
    cut_at_zero: bool = False
    variants: dict[str, Variant] = {}
    curve: _Counts = []
    curve_classifiers: Texts = []
    explore: bool = False
    combine: bool = False
    scheme: Literal["folds", "leave_one_out", "sites", "fixed"] = "folds"
    site: str | None = None
    assignment: str | None = None
    batches: Texts = []
    shuffle_within_batches: bool = True
    folds: Annotated[int, Field(ge=2)] = 5
    repeats: Annotated[int, Field(ge=1, le=1000)] = 10
    permutations: Annotated[int, Field(ge=0, le=100_000)] = 199
    split: Literal["patient", "row"] = "patient"
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scheme == "sites" and not self.site:
            raise ValueError('the scheme "sites" needs `site`, the column that names them')
        if (self.scheme == "fixed") != (self.assignment is not None):
            raise ValueError('the scheme "fixed" and the column `assignment` go together')
        if self.strategy and self.families:
            raise ValueError("give `strategy` or `families`, not both")
        return self

    def varied(self, variant: Variant) -> Self:
        """Another selector or classifier starts from its own settings."""
        changes = variant.model_dump(exclude_none=True)
        fresh = {"selector": "selector_settings", "classifier": "settings"}
        reset: dict[str, object] = {
            fresh[name]: {} for name in fresh if changes.get(name, getattr(self, name)) != getattr(self, name)
        }
        return self.model_copy(update=reset | changes | ({"strategy": None} if variant.families else {}))

    @property
    def design_columns(self) -> list[str]:
        return [*dict.fromkeys(filter(None, [*self.batches, self.site, self.assignment]))]
