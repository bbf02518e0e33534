"""The search-space language, and each method's declared spaces and presets."""

from .domains import Choice, Domain, Grid, Range, Value
from .errors import InputError
from .space import Space

__all__ = ["Choice", "Domain", "Grid", "InputError", "Range", "Space", "Value"]
