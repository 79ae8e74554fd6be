"""The page itself. Everything that a user wrote is escaped."""

import base64
import hashlib
from collections.abc import Sequence
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from qpanalysis.statistics import Survival
from qpbridge.errors import listing
from qpbridge.modelling.validation import Validation
from qpbridge.outputs import file_name
from qpbridge.pipeline.cache import Stored
from qpbridge.report import figures, rival_figures, tile_figures, wording
from qpbridge.report.methods import StudyMethods, methods, saved_model
from qpbridge.report.opening import opening
from qpbridge.tables import write_csv

_SCRIPTS = "page.js", "regions.js"
_FILTERS = (
    listing,
    saved_model,
    wording.counted,
    wording.heading,
    wording.held_out_probability,
    wording.interval,
    wording.number,
    wording.with_code,
)


def write_report(
    path: Path,
    title: str,
    *,
    validation: Validation | None = None,
    survival: Survival | None = None,
    notes: Sequence[str] = (),
    study_methods: StudyMethods | None = None,
    **parts: Any,
) -> None:
    """Also writes methods.txt and the folder of figures.

    `parts` are the template's other variables; a part that is not given is left out of the page.
    """
    described = methods(validation, survival, study_methods)
    path.with_name("methods.txt").write_text(str(described), "utf-8", newline="\n")
    folder = resources.files("qpbridge.report") / "templates"
    script = "".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    template = _templates(path.with_name("figures")).get_template("page.html")
    page = template.render(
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


def _templates(figure_folder: Path) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("qpbridge.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.filters |= {function.__name__: function for function in _FILTERS}
    templates.filters |= {"picture": data_url, "show": partial(_show, figure_folder)}
    templates.globals |= {"figures": figures, "rivals": rival_figures, "tiles": tile_figures}
    return templates


def _show(folder: Path, chart: figures.Chart) -> Markup:
    """Each figure on the page also goes into the folder, with its data."""
    folder.mkdir(exist_ok=True)
    name = file_name(chart.name)
    (folder / f"{name}.svg").write_text(chart.svg, "utf-8", newline="\n")
    write_csv(chart.data, folder / f"{name}.csv")
    return chart.svg


def data_url(file: Stored) -> str:
    kind = "webp" if file.path.suffix == ".webp" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(file.path.read_bytes()).decode()}"
