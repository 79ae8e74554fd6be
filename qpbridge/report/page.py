"""The page itself. Everything that a user wrote is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from qpbridge.errors import listing
from qpbridge.modelling.validation import Validation
from qpbridge.modelling.verdict import verdict
from qpbridge.report.figures import roc_figure


def write_report(path: Path, title: str, *, validation: Validation | None, **parts: Any) -> None:
    """`parts` are the template's other variables; a part that is not given is left out of the page."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("qpbridge.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["listing"] = listing
    if validation:
        parts |= {"verdict": verdict(validation), "roc": roc_figure(validation)}
    page = templates.get_template("page.html").render(title=title, validation=validation, **parts)
    path.write_text(page, "utf-8", newline="\n")
