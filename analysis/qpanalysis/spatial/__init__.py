"""Point statistics, corrected for the edge of a window of any shape."""

from qpanalysis.spatial.ripley import cross_k, excess_area

__all__ = ["cross_k", "excess_area"]
