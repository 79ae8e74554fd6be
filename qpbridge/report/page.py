"""The page itself. Everything that a user wrote is escaped."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from qpanalysis.statistics import Survival
from qpbridge.errors import listing
from qpbridge.modelling.validation import Validation
from qpbridge.outputs import file_name
from qpbridge.pipeline.cache import Stored
from qpbridge.report import figures, rival_figures, tile_figures
from qpbridge.report.methods import Describer, methods
from qpbridge.report.opening import opening
from qpbridge.tables import write_csv


def write_report(
    path: Path,
    title: str,
    *,
    validation: Validation | None = None,
    survival: Survival | None = None,
    notes: Sequence[str] = (),
    describer: Describer | None = None,
    **parts: Any,
) -> None:
    """Also writes methods.txt, which starts with what `describer` says.

    `parts` are the template's other variables; a part that is not given is left out of the page.
    """
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("qpbridge.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.filters |= {"listing": listing, "number": _number, "picture": data_url}
    templates.globals |= {"figures": figures, "rivals": rival_figures, "tiles": tile_figures}

    def show(chart: figures.Chart) -> Markup:
        """Each figure also goes beside the page, with its data."""
        file = path.parent / "figures" / file_name(chart.name)
        file.parent.mkdir(exist_ok=True)
        Path(f"{file}.svg").write_text(chart.svg, "utf-8", newline="\n")
        write_csv(chart.data, Path(f"{file}.csv"))
        return chart.svg

    templates.filters["show"] = show
    described = methods(validation, survival, describer)
    path.with_name("methods.txt").write_text(str(described), "utf-8", newline="\n")
    script = (resources.files("qpbridge.report") / "templates" / "regions.js").read_text("utf-8")
    page = templates.get_template("page.html").render(
        title=title,
        opening=opening(validation, survival, notes),
        methods=described,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        validation=validation,
        survival=survival,
        **parts,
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


def data_url(file: Stored) -> str:
    kind = "webp" if file.path.suffix == ".webp" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(file.path.read_bytes()).decode()}"
