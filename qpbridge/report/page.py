"""The page itself. Everything that a user wrote is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from qpanalysis.statistics import Survival
from qpbridge.errors import listing
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import survival_verdict, verdict
from qpbridge.outputs import file_name
from qpbridge.pipeline.cache import Stored
from qpbridge.report import figures, rival_figures, tile_figures
from qpbridge.tables import write_csv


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
    templates.globals |= {"figures": figures, "rivals": rival_figures, "tiles": tile_figures}

    def show(chart: figures.Chart) -> Markup:
        """Each figure also goes beside the page, with its data."""
        file = path.parent / "figures" / file_name(chart.name)
        file.parent.mkdir(exist_ok=True)
        Path(f"{file}.svg").write_text(chart.svg, "utf-8", newline="\n")
        write_csv(chart.data, Path(f"{file}.csv"))
        return chart.svg

    templates.filters["show"] = show
    sentences = [
        *(verdict(validation) if validation else ()),
        *(survival_verdict(survival) if survival else ()),
    ]
    page = templates.get_template("page.html").render(
        title=title, verdict=sentences, validation=validation, survival=survival, **parts
    )
    path.write_text(page, "utf-8", newline="\n")


def _number(value: str | float | list[float] | None, style: str = ".2f") -> str:
    """Blank if undefined. A list is an interval."""
    if isinstance(value, list):
        limits = [_number(limit, style) for limit in value]
        return " to ".join(limit or "?" for limit in limits) if any(limits) else ""
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else format(value, style)


def _picture(file: Stored) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(file.path.read_bytes()).decode()}"
