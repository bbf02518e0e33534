"""Searchers choose the parameters of the next trial."""

from sweepyard.trainables.utils.registry import Registry

from .base import Searcher

SEARCHERS = Registry[type[Searcher]](
    "searcher",
    {
        "forest": f"{__name__}.forest:ForestSearcher",
        "tpe": f"{__name__}.tpe:TpeSearcher",
        "random": f"{__name__}.random:RandomSearcher",
        "grid": f"{__name__}.grid:GridSearcher",
    },
)
