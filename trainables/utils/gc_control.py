"""Suspending the cyclic garbage collector."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def disable_gc() -> Iterator[None]:
    """Disable collection in a block that allocates many long-lived objects, such as an import or a log replay."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
