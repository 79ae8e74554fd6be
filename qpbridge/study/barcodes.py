"""Whose slide is it? From a TCGA barcode, or a pattern, in its name."""

import re

_BARCODE = re.compile(
    r"(?P<patient>TCGA-(?P<site>[A-Z\d]{2})-[A-Z\d]{4})(?![A-Z\d])"
    r"(-(?P<code>\d\d)[A-Z]?(-\d\d[A-Z]?-(?P<slide>DX|[TBM]S))?)?"
)
_FIRST_NORMAL_CODE, _METASTASIS_CODES = 10, ("06", "07")
FIELDS = "patient", "site", "sample"


def identify(name: str, pattern: str | None = None) -> dict[str, str]:
    """Whichever of `FIELDS` the name tells. A pattern goes before a barcode."""
    found = _from_barcode(name)
    if pattern and (match := re.search(pattern, name)):
        groups = match.groupdict() or {"patient": match[1]}
        found |= {field: groups[field] for field in FIELDS if groups.get(field)}
    return found


def _from_barcode(name: str) -> dict[str, str]:
    if not (match := _BARCODE.search(name.upper())):
        return {}
    found = {"patient": match["patient"], "site": match["site"]}
    if match["code"] and int(match["code"]) >= _FIRST_NORMAL_CODE:
        found["sample"] = "normal"
    elif match["slide"] not in (None, "DX"):
        found["sample"] = "frozen"
    elif match["code"]:
        found["sample"] = "metastasis" if match["code"] in _METASTASIS_CODES else "tumour"
    return found
