"""Numbers, lists and names, as the report prints them."""

import re
from collections.abc import Iterable

import pandas as pd
from markupsafe import Markup, escape

from qpbridge.study.outcome import Outcome

_HEADINGS = {
    "auc": "AUC",
    "vif": "Variance inflation",
    "low": "95% interval, from",
    "high": "to",
    **{symbol: symbol for symbol in "pqr"},
}


def number(value: str | float | None, style: str = ".2f") -> str:
    """Blank if undefined. Thousands are written out: 1,140, not 1.14e+03."""
    if isinstance(value, str):
        return value
    if value is None or pd.isna(value):
        return ""
    text = format(value, style)
    return f"{float(text):,.0f}" if style.endswith("g") and 1e3 <= abs(float(text)) < 1e9 else text


def interval(limits: Iterable[float | None], style: str = ".2f", undefined: str = "?") -> str:
    """Blank if neither limit is defined."""
    texts = [number(limit, style) for limit in limits]
    return " to ".join(text or undefined for text in texts) if any(texts) else ""


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"


def series(items: Iterable[object], word: str = "and") -> str:
    """`a, b and c`."""
    *others, last = map(str, items)
    return f"{', '.join(others)} {word} {last}" if others else last


def heading(column: str) -> str:
    """Of a column in one of our CSV files."""
    return _HEADINGS.get(column) or column[:1].upper() + column[1:].replace("_", " ")


def with_code(text: str) -> Markup:
    """A message for the terminal, with what it puts in backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def held_out_probability(outcome: Outcome) -> str:
    """Names the outcome too, since a class such as `high` or `positive` says little alone."""
    return f"Held-out probability that {outcome.name} is {outcome.positive}"
