"""From a study file to its settings, with messages that a person can act on."""

import re
import tomllib
import typing
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from qpbridge.errors import InputError, suggestion
from qpbridge.study.settings import Study
from qpbridge.tables import read_text

_Model = TypeVar("_Model", bound=BaseModel)
_LONGEST_TEXT = 2**24
_DEEP_KEY = r"""(?:\.[\w"' -]++){100}"""  # the parser's time grows with the square of a key's parts


def load_study(path: Path) -> Study:
    """Paths in the file count from its folder."""
    text = read_text(path)
    if len(text) > _LONGEST_TEXT or re.search(_DEEP_KEY, text):
        raise InputError(f"{path} is far longer or deeper than a study file. Check the path.")
    try:
        content = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, write decimals with a point, "
            "and use / in paths."
        ) from error
    for name, usual in tomllib.loads(method_text(str(content.get("method")))).items():
        if isinstance(given := content.get(name, {}), dict):
            content[name] = usual | given
    return validated(Study, content, str(path), path.resolve().parent)


def section_of(study: Study, name: str, model: type[_Model]) -> _Model:
    """One of the sections that `Study` leaves unchecked."""
    return validated(model, getattr(study, name), f"[{name}]")


def method_text(method: str) -> str:
    """The settings that a method changes, with the comments that `init` shows."""
    files = {file.stem: file for file in Path(__file__).with_name("methods").glob("*.toml")}
    return files[method].read_text("utf-8") if method in files else ""


def validated(
    model: type[_Model], content: dict[str, Any], source: str, folder: Path | None = None
) -> _Model:
    try:
        return model.model_validate(content, context=folder)
    except ValidationError as error:
        raise InputError("\n".join(f"{source}: {_explain(model, **e)}" for e in error.errors())) from error


def _explain(model: type[BaseModel], *, type: str, loc: tuple[str | int, ...], msg: str, **_: object) -> str:
    place = ".".join(part for part in loc if isinstance(part, str))
    if type in ("extra_forbidden", "missing"):
        for part in loc[:-1]:
            if part in model.model_fields:
                model = next(_models_in(model.model_fields[str(part)].annotation), model)
    if type == "extra_forbidden":
        return f"there is no setting '{place}'. {suggestion(str(loc[-1]), model.model_fields)}"
    if type == "missing":
        meaning = (field := model.model_fields.get(str(loc[-1]))) and field.description
        return f"the setting '{place}' is missing. Add it. {meaning or ''}".strip()
    if place == "format":
        return "this study file is in a later format. Upgrade qpbridge."
    return f"{place and place + ': '}{msg.removeprefix('Value error, ')}."


def _models_in(annotation: Any) -> typing.Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _models_in(inner)
