"""Users' class and marker names as parts of a column name."""

import re
import unicodedata
from collections.abc import Iterable

from qpanalysis.errors import AnalysisError


def ascii_names(names: Iterable[str]) -> list[str]:
    """Letters, digits and underscores alone: `Tumor: CD8+` is `Tumor_CD8pos`. Two may not become one."""
    originals: dict[str, str] = {}
    for name in names:
        signed = re.sub(r"-(?!\w)", "neg", re.sub("[µμ]", "u", name).replace("+", "pos"))
        letters = (c for c in unicodedata.normalize("NFKD", signed) if not unicodedata.combining(c))
        spelt = "".join(f"u{ord(c):04x}" if c.isalnum() and not c.isascii() else c for c in letters)
        plain = re.sub(r"[^A-Za-z0-9]+", "_", spelt).strip("_") or "unnamed"
        if plain in originals:
            raise AnalysisError(
                f"'{originals[plain]}' and '{name}' both give the column name {plain}; rename one"
            )
        originals[plain] = name
    return list(originals)
