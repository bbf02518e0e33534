"""A search space: named domains, some of which are active only under a condition."""

import graphlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .domains import Choice, Domain, Grid, Value, parse_domain
from .errors import InputError, normalize_name

MAX_GRID_POINTS = 100_000
CONDITION_KEY = "when"
REPLACE_SPACE_KEY = ""
"""Marks declarations that replace the preset's whole space. Without it, each one changes only its own dimension."""

Params = dict[str, Value]


@dataclass(frozen=True)
class Dimension:
    """A domain and its condition. `when` has the allowed values of each parent option."""

    domain: Domain
    when: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)

    def is_active(self, values: Mapping[str, Value]) -> bool:
        """Return whether the options in `values` satisfy the condition."""
        return all(name in values and values[name] in allowed_values for name, allowed_values in self.when.items())

    def to_declaration(self) -> dict[str, Any]:
        """Return the dimension as a sweep file declares it."""
        declaration = self.domain.to_declaration()
        if self.when:
            declaration[CONDITION_KEY] = {parent: list(values) for parent, values in self.when.items()}
        return declaration


@dataclass(frozen=True)
class Space:
    """Dimensions in topological order of their conditions. A point omits its inactive dimensions."""

    dimensions: Mapping[str, Dimension]

    @classmethod
    def from_declarations(cls, declarations: Mapping[str, Any]) -> "Space":
        """Parse the `space` of a sweep file. Raises `InputError` if a declaration is invalid."""
        dimensions = {name: _parse_dimension(name, declaration) for name, declaration in declarations.items()}
        return cls(dimensions).sort_dimensions()

    def sort_dimensions(self) -> "Space":
        """Return the space with parents before their dependents. The sort is stable."""
        parents = {
            name: [parent for parent in dimension.when if parent in self.dimensions]
            for name, dimension in self.dimensions.items()
        }
        depths: dict[str, int] = {}
        try:
            for name in graphlib.TopologicalSorter(parents).static_order():
                depths[name] = max((depths[parent] + 1 for parent in parents[name]), default=0)
        except graphlib.CycleError as error:
            raise InputError(f"space: the conditions form a cycle: {' -> '.join(error.args[1])}") from None
        return Space({name: self.dimensions[name] for name in sorted(self.dimensions, key=depths.__getitem__)})

    def to_declarations(self) -> dict[str, Any]:
        """Return the inverse of `from_declarations`."""
        return {name: dimension.to_declaration() for name, dimension in self.dimensions.items()}

    def build_params(self, choose_value: Callable[[str, Domain], Value]) -> Params:
        """Return a point with `choose_value(name, domain)` for each active dimension."""
        params: Params = {}
        for name, dimension in self.dimensions.items():
            if dimension.is_active(params):
                params[name] = choose_value(name, dimension.domain)
        return params

    def encode_params(self, params: Params) -> list[float]:
        """Return the coordinates of `params` in the unit cube, with NaN for inactive dimensions."""
        return [
            dimension.domain.encode_unit_value(params[name]) if name in params else math.nan
            for name, dimension in self.dimensions.items()
        ]

    def __contains__(self, params: Params) -> bool:
        active_names = [name for name, dimension in self.dimensions.items() if dimension.is_active(params)]
        if set(active_names) != set(params):
            return False
        return all(params[name] in self.dimensions[name].domain for name in active_names)

    @cached_property
    def points(self) -> list[Params]:
        """All points, the first dimension changing slowest. Raises `InputError` if there are too many."""
        for name, dimension in self.dimensions.items():
            if dimension.domain.list_values() is None:
                raise InputError(
                    f"searcher=grid cannot list the continuous range of space.{name}; "
                    "declare its values as {grid: [...]}, or use another searcher"
                )
        points = list(itertools.islice(self._enumerate_points({}, list(self.dimensions)), MAX_GRID_POINTS + 1))
        if len(points) > MAX_GRID_POINTS:
            raise InputError(f"the grid has more than the limit of {MAX_GRID_POINTS:,} points")
        return points

    @cached_property
    def grid(self) -> list[Params]:
        """All combinations of the `Grid` dimensions and of their ancestors."""
        grid_names = {name for name, dimension in self.dimensions.items() if isinstance(dimension.domain, Grid)}
        for name, dimension in reversed(list(self.dimensions.items())):
            if name in grid_names:
                grid_names |= set(dimension.when)
        return Space({name: dimension for name, dimension in self.dimensions.items() if name in grid_names}).points

    def _enumerate_points(self, params: Params, remaining_names: list[str]) -> Iterator[Params]:
        if not remaining_names:
            yield params
            return
        name, *later_names = remaining_names
        dimension = self.dimensions[name]
        if not dimension.is_active(params):
            yield from self._enumerate_points(params, later_names)
            return
        for value in dimension.domain.list_values() or ():
            yield from self._enumerate_points(params | {name: value}, later_names)

    def resolve_conditions(self, fixed_values: Mapping[str, Value]) -> "Space":
        """Evaluate the conditions on the options in `fixed_values`, and drop dimensions that can never be active.

        Raises:
            InputError: A condition depends on a continuous range.
        """
        dimensions: dict[str, Dimension] = {}
        for name, dimension in self.dimensions.items():
            searched_terms = {parent: values for parent, values in dimension.when.items() if parent in self.dimensions}
            fixed_terms = {parent: values for parent, values in dimension.when.items() if parent not in searched_terms}
            is_reachable = all(
                parent in dimensions and any(value in dimensions[parent].domain for value in values)
                for parent, values in searched_terms.items()
            )
            if is_reachable and Dimension(dimension.domain, fixed_terms).is_active(fixed_values):
                dimensions[name] = Dimension(dimension.domain, searched_terms)
        for name, dimension in dimensions.items():
            for parent in dimension.when:
                if dimensions[parent].domain.list_values() is None:
                    raise InputError(f"space.{name}: its condition depends on {parent}, which is a continuous range")
        return Space(dimensions)


def _parse_dimension(name: str, declaration: Any) -> Dimension:
    if not isinstance(declaration, Mapping):
        raise InputError(
            f"space.{name} must be a mapping such as {{choice: [a, b]}} or {{uniform: [low, high]}}, "
            f"got {declaration!r}; set a fixed value under config"
        )
    domain_declaration = {key: value for key, value in declaration.items() if normalize_name(key) != CONDITION_KEY}
    condition: Any = next((value for key, value in declaration.items() if key not in domain_declaration), {})
    if not isinstance(condition, Mapping):
        raise InputError(f"space.{name}.when must be a mapping such as {{optimizer: sgd}}, got {condition!r}")
    when = {parent: tuple(values) if isinstance(values, list) else (values,) for parent, values in condition.items()}
    return Dimension(parse_domain(name, domain_declaration), when)


def convert_dimension(name: str, dimension: Dimension, convert_value: Callable[[str, Value], Value]) -> Dimension:
    """Return `dimension` with its values validated and converted to the type of the option `name`.

    Args:
        name: The option that `dimension` searches.
        dimension: The dimension as it was declared.
        convert_value: Takes an option's name and a value, and returns the canonical value or raises `InputError`.
    """
    domain = dimension.domain
    boundary_values = [convert_value(name, value) for value in domain.get_boundary_values()]
    if isinstance(domain, Choice):
        if len({repr(value) for value in boundary_values}) < len(boundary_values):
            raise InputError(f"space.{name} lists a value twice: {boundary_values}")
        domain = type(domain)(tuple(boundary_values))
    elif not domain.is_integer and not isinstance(boundary_values[0], float):
        raise InputError(f"space.{name}: the option takes integers, so use integer, loginteger or choice")
    when = {
        parent: tuple(convert_value(parent, value) for value in values) for parent, values in dimension.when.items()
    }
    return Dimension(domain, when)
