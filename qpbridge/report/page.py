"""The page itself. Everything that a user wrote is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from qpanalysis.statistics import Survival
from qpbridge.errors import listing
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import survival_verdict, verdict
from qpbridge.pipeline.cache import Stored
from qpbridge.report import figures


def write_report(
    path: Path,
    title: str,
    *,
    validation: Validation | None = None,
    survival: Survival | None = None,
    **parts: Any,
) -> None:
    """`parts` are the template's other variables; a part that is not given is left out of the page."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("qpbridge.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"listing": listing, "number": _number, "picture": _picture}
    templates.globals["figures"] = figures
    sentences = [
        *(verdict(validation) if validation else ()),
        *(survival_verdict(survival) if survival else ()),
    ]
    page = templates.get_template("page.html").render(
        title=title, verdict=sentences, validation=validation, survival=survival, **parts
    )
    path.write_text(page, "utf-8", newline="\n")


def _number(value: float | list[float] | None, style: str = ".2f") -> str:
    """Blank if undefined. A list is an interval."""
    if isinstance(value, list):
        limits = [_number(limit, style) for limit in value]
        return " to ".join(limit or "?" for limit in limits) if any(limits) else ""
    return "" if pd.isna(value) else format(value, style)


def _picture(file: Stored) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(file.path.read_bytes()).decode()}"
