"""What qpbridge raises, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the remedy."""


class QuPathError(RuntimeError):
    """QuPath is absent, or could not do what it was asked."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """`a, b, c and 4 more`."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A question that offers the nearest choice, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(wrong.casefold(), by_folded, 1):
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Choose from: {listing(by_folded.values(), 20)}." if by_folded else "There are none."
