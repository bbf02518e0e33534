"""The method API, and the built-in methods. Importing this package imports neither torch nor Ray."""

from .api import (
    Applier,
    Audit,
    Context,
    Ended,
    File,
    Method,
    Metric,
    Options,
    Preparer,
    Product,
    Stage,
    Tensors,
    Trainer,
    audited,
    protocol,
)
from .loading.registry import load_method, method_names

__all__ = [
    "Applier",
    "Audit",
    "Context",
    "Ended",
    "File",
    "Method",
    "Metric",
    "Options",
    "Preparer",
    "Product",
    "Stage",
    "Tensors",
    "Trainer",
    "audited",
    "load_method",
    "method_names",
    "protocol",
]
