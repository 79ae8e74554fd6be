"""Tile networks and their one trainer. PyTorch loads only when a function that needs it is first used."""

import importlib
from typing import TYPE_CHECKING

from qpanalysis.networks.settings import Architecture, FineTuned, Head, Plexus, Search, Tiles, Training

if TYPE_CHECKING:
    from qpanalysis.networks.scoring import describe_tiles, score_tiles
    from qpanalysis.networks.search import search_architectures
    from qpanalysis.networks.trainer import estimate_seconds, train
else:

    def __getattr__(name):
        homes = {"describe_tiles": "scoring", "score_tiles": "scoring", "search_architectures": "search"}
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{homes.get(name, 'trainer')}"), name)


__all__ = [
    "Architecture",
    "FineTuned",
    "Head",
    "Plexus",
    "Search",
    "Tiles",
    "Training",
    "describe_tiles",
    "estimate_seconds",
    "score_tiles",
    "search_architectures",
    "train",
]
