"""The kinds of value that a study file's settings take."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", Path(str(path).replace("\\", "/")).expanduser())


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


File = Annotated[Path, AfterValidator(_beside_study)]
Texts = Annotated[list[str], BeforeValidator(listed)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)
