"""The settings at the top of a Groovy script, so that a mistake is found before QuPath starts."""

import ast
import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError, suggestion
from qpbridge.tables import read_text

_WORDS = {"null": None, "true": True, "false": False}
_KINDS = {bool: "true or false", str: "text", list: "a list", Real: "a number, not below 0"}


def default_settings(script: Path) -> dict[str, Any]:
    """From the block `def settings = [`, which has one `name: literal,` to a line."""
    block = re.search(r"^def settings = \[(.*?)^\]", read_text(script), re.MULTILINE | re.DOTALL)
    lines = re.findall(r"^\s+(\w+): (.+?),\s*(?://.*)?$", block[1] if block else "", re.MULTILINE)
    try:
        return {name: _WORDS[text] if text in _WORDS else ast.literal_eval(text) for name, text in lines}
    except (ValueError, SyntaxError) as error:
        raise InputError(f"{script} has a setting that is not a plain number, text or list.") from error


def checked_settings(script: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` as plain JSON values, if the script has such settings and they are of the right kind."""
    defaults, settings = default_settings(script), {name: _plain(value) for name, value in given.items()}
    for name, value in settings.items():
        if name not in defaults:
            raise InputError(
                f"The script {script.stem} has no setting '{name}'. {suggestion(name, defaults)}"
            )
        example = value if defaults[name] is None else defaults[name]
        kind = _kind(example)
        if _kind(value) is not kind or (kind is Real and not 0 <= value < math.inf):
            raise InputError(
                f"The setting '{name}' of {script.stem} is {value!r}. Give {_KINDS[kind or str]}."
            )
    return settings


def _kind(value: Any) -> type | None:
    return next((kind for kind in _KINDS if isinstance(value, kind)), None)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value
