"""Kinds of sentence, for the report to put in the right place."""


class Fact(str):
    """A note that asks nothing of the reader. Any other note is something to check."""


class Caution(str):
    """A sentence of a verdict that warns."""
