"""Converting between Ray Tune's domains and space declarations. Tune excludes the upper bound of an integer range."""

import math
from collections.abc import Mapping
from typing import Any

from ray import tune
from ray.tune.search import sample

from sweepyard.spaces import Domain, Grid, InputError, Range, Space
from sweepyard.spaces.space import MAX_GRID_POINTS

_ROUNDING_TOLERANCE = 1e-9


def convert_tune_domain(domain: Any) -> dict[str, Any]:
    """Return the declaration for a Tune `domain` or `grid_search`. Raises `InputError` if there is no equivalent."""
    if isinstance(domain, Mapping):
        return {"grid": list(domain["grid_search"])}
    if isinstance(domain, sample.Categorical):
        return {"choice": list(domain.categories)}
    sampler = domain.get_sampler() if isinstance(domain, sample.Domain) else None
    step = None
    if isinstance(sampler, sample.Quantized):
        step = sampler.q
        sampler = sampler.get_sampler()
    is_log = isinstance(sampler, sample.LogUniform)
    if not isinstance(domain, sample.Float | sample.Integer) or not (is_log or isinstance(sampler, sample.Uniform)):
        raise InputError(
            f"space does not support Tune's {type(sampler or domain).__name__.lstrip('_')}, which has no bounds. "
            "Use uniform, loguniform, randint, choice or grid_search, and `when` for a condition"
        )
    is_integer = isinstance(domain, sample.Integer)
    if step is None or (is_integer and step == 1):
        high = domain.upper - 1 if is_integer else domain.upper
        return Range(domain.lower, high, is_log, is_integer).to_declaration()
    first_multiple = math.ceil(domain.lower / step - _ROUNDING_TOLERANCE)
    last_multiple = math.floor(domain.upper / step + _ROUNDING_TOLERANCE)
    if is_log or last_multiple - first_multiple > MAX_GRID_POINTS:
        raise InputError(
            f"space does not support a quantized range that is logarithmic or has more than {MAX_GRID_POINTS:,} "
            f"steps, got q={step}; use a range without q"
        )
    return {"choice": [round(multiple * step, 12) for multiple in range(first_multiple, last_multiple + 1)]}


def to_param_space(space: Space) -> dict[str, Any]:
    """Return Tune's `param_space` for `space`. Tune has no conditions, so every dimension is sampled in every trial."""
    return {name: _create_tune_domain(dimension.domain) for name, dimension in space.dimensions.items()}


def _create_tune_domain(domain: Domain) -> Any:
    if isinstance(domain, Grid):
        return tune.grid_search(list(domain.values))
    if not isinstance(domain, Range):
        return tune.choice(list(domain.values))
    if domain.is_integer:
        return (tune.lograndint if domain.log else tune.randint)(int(domain.low), int(domain.high) + 1)
    return (tune.loguniform if domain.log else tune.uniform)(domain.low, domain.high)
