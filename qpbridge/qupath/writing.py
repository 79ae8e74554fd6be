"""Applying a folder of results to a project. The work is done by groovy/import_results.groovy."""

from dataclasses import dataclass
from pathlib import Path

from qpbridge.errors import listing
from qpbridge.qupath import session
from qpbridge.qupath.project import project_file


@dataclass(frozen=True)
class Written:
    """What a write did. The lists name images; the numbers count objects."""

    changed: list[str]
    unchanged: list[str]  # they had these results already
    added: int
    removed: int
    updated: int
    kept_classes: int  # the user's classes, which a prediction did not replace
    missing_slides: list[str]  # the objects were written all the same

    def __str__(self) -> str:
        images = f"{len(self.changed)} of {len(self.changed) + len(self.unchanged)} images"
        lines = [
            f"Changed {images}: {self.added} objects added, {self.updated} updated, {self.removed} removed."
        ]
        if self.kept_classes:
            lines.append(f"{self.kept_classes} objects keep their class in place of the predicted one.")
        if self.missing_slides:
            lines.append(f"QuPath will ask where these slides are now: {listing(self.missing_slides)}.")
        return "\n".join(lines)


def apply_results(project: Path, folder: Path) -> Written:
    """Write all the images, or raise an `InputError` that lists every problem and change none."""
    return Written(**session.call("ResultsImport", "apply", project_file(project), folder))
