"""Progress bars on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sized


def show_progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Iterate over `items`, with a progress bar after one second if standard error is a terminal.

    Args:
        items: The items to yield.
        label: The text before the bar. An empty label disables the bar.
        total: The number of items, if `items` has no length.
    """
    if not label or not sys.stderr.isatty():
        return iter(items)
    from tqdm import tqdm

    return iter(tqdm(items, label, len(items) if isinstance(items, Sized) else total, leave=False, delay=1))
