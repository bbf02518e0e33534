"""Random search."""

from typing import override

from sweepyard.spaces.space import Params

from .base import Searcher


class RandomSearcher(Searcher):
    @override
    def suggest_params(self, fixed_params: Params) -> Params:
        return self.sample_params(fixed_params)
