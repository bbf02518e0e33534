"""The method API: what a method declares and implements."""

from .applier import Applier
from .method import MAX_EPOCHS, Direction, Method, Metric, SettingsLayer, Stage, TrialKind, sanitize_metric_name
from .options import FILE_OPTION_MARKER, File, OptionRole, Options, Precision, audited, protocol
from .trainer import Audit, Context, Ended, Metrics, Preparer, Product, Stateful, Tensors, Trainer

__all__ = [
    "FILE_OPTION_MARKER",
    "MAX_EPOCHS",
    "Applier",
    "Audit",
    "Context",
    "Direction",
    "Ended",
    "File",
    "Method",
    "Metric",
    "Metrics",
    "OptionRole",
    "Options",
    "Precision",
    "Preparer",
    "Product",
    "SettingsLayer",
    "Stage",
    "Stateful",
    "Tensors",
    "Trainer",
    "TrialKind",
    "audited",
    "protocol",
    "sanitize_metric_name",
]
