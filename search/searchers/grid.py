"""Grid search."""

from typing import override

from sweepyard.search.state.plan import Plan
from sweepyard.spaces.space import Params

from .base import Searcher


class GridSearcher(Searcher):
    is_exhaustive = True

    @override
    def suggest_params(self, fixed_params: Params) -> Params:
        plan = self.state.plan
        return list_grid_params(plan)[len(self.state.trials) - int(plan.reference) - len(plan.points)]


def list_grid_params(plan: Plan) -> list[Params]:
    """Return every point of the space, except the one that the reference trial covers."""
    points = list(plan.search_space.points)
    if plan.reference and (reference_params := plan.get_reference_params()) in points:
        points.remove(reference_params)
    return points
