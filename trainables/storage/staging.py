"""Building outputs under a temporary name, and moving them to their final one without overwriting anything.

Temporary names are descriptive and not hidden, so that a user notices those that remain after SIGKILL.
"""

import contextlib
import itertools
import logging
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from sweepyard.trainables.utils.interrupts import unwind_on_termination

_STAGING_MARKER = ".sweepyard-incomplete-"
_MAX_PREFIX_LENGTH = 50
"""In characters, so that a staging name fits in 255 bytes."""

logger = logging.getLogger("sweepyard")


def is_staging_name(name: str) -> bool:
    """Return whether `name` has the form that `create_staging_directory` uses."""
    return re.search(re.escape(_STAGING_MARKER) + r"[0-9a-f]{8}\Z", name) is not None


def create_temporary_name(path: Path) -> Path:
    """Return an unused name beside the file `path`."""
    return path.with_name(f"sweepyard-{uuid.uuid4().hex}.partial")


@contextlib.contextmanager
def roll_back_on_failure() -> Iterator[contextlib.ExitStack]:
    """Yield a stack whose callbacks run only if the block raises, or the process gets SIGTERM or SIGHUP."""
    with unwind_on_termination(), contextlib.ExitStack() as rollback:
        yield rollback
        rollback.pop_all()


@contextlib.contextmanager
def create_staging_directory(target: Path) -> Iterator[Path]:
    """Yield a new directory beside `target`. It is deleted at the end, unless the block has renamed it."""
    prefix = (target.name.lstrip(".")[:_MAX_PREFIX_LENGTH] or "output") + _STAGING_MARKER
    staging_directory = target.with_name(prefix + uuid.uuid4().hex[:8])
    with roll_back_on_failure() as rollback:
        create_directories(target.parent, rollback)
        for path in target.parent.glob(f"*{_STAGING_MARKER}*"):
            if path.name.startswith(prefix):
                logger.warning("%s is the incomplete output of another run. Delete it if that run has ended.", path)
        try:
            staging_directory.mkdir()
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def create_directories(directory: Path, rollback: contextlib.ExitStack) -> None:
    """Create `directory` and its missing parents. `rollback` removes those that are then still empty."""
    missing_directories = itertools.takewhile(lambda path: not path.exists(), [directory, *directory.parents])
    for path in reversed(list(missing_directories)):
        rollback.callback(_remove_if_empty, path)
        path.mkdir(exist_ok=True)


def move_exclusively(source: Path, target: Path, rollback: contextlib.ExitStack) -> None:
    """Move a file or directory tree, also between file systems. `rollback` removes what was moved.

    Raises:
        FileExistsError: If `target` exists, even as a dangling symbolic link.
    """
    if source.is_dir():
        target.mkdir()
        rollback.callback(_remove_if_empty, target)
        for child in source.iterdir():
            move_exclusively(child, target / child.name, rollback)
    else:
        target.touch(exist_ok=False)  # Reserves the name atomically; renaming alone would replace a file.
        rollback.callback(target.unlink, missing_ok=True)
        shutil.move(source, target)


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()
