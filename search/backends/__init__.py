"""Backends run the controller's jobs, and pass their reports back to it."""

from sweepyard.trainables.utils.registry import Registry

from .base import Backend

BACKENDS = Registry[type[Backend]](
    "backend",
    {
        "ray": f"{__name__}.ray.backend:RayTuneBackend",
        "in-process": f"{__name__}.in_process:InProcessBackend",
        "simulated": f"{__name__}.simulated:SimulatedBackend",
    },
)
