"""Opening the data of a new sweep, and reopening that of a stored one."""

import inspect
from pathlib import Path

from sweepyard.spaces.errors import InputError, match_name
from sweepyard.trainables import Method
from sweepyard.trainables.data import datasets
from sweepyard.trainables.data.datasets import NO_DATA, DataRef, UnusableTestSetError
from sweepyard.trainables.data.reader_versions import CURRENT_READER

from .settings import DataSettings


def open_data_source(method: Method, settings: DataSettings, reader_version: int = CURRENT_READER) -> DataRef:
    """Read and check the data that `settings` names.

    A method's `open_data` function receives `reader_version` only if it has a parameter of that name.
    """
    if not method.datasets:
        if settings != DataSettings():
            raise InputError(f"{method.name} declares no data sets, so it takes no data settings")
        return NO_DATA
    root = Path(settings.root).expanduser().resolve() if settings.root else None
    if not method.open_data:
        dataset_name = datasets.identify_dataset(settings.name, root, method.datasets)
        return datasets.open_data(dataset_name, root, download=settings.download, reader_version=reader_version)
    if settings.download:
        raise InputError(f"{method.name} cannot download its data; set data.root to its directory")
    name = settings.name and match_name("data set", settings.name, method.datasets)
    open_data = method.resolve_name(method.open_data)
    if "reader_version" in inspect.signature(open_data).parameters:
        return open_data(name, root, reader_version=reader_version)
    return open_data(name, root)


def reopen_data(method: Method, stored: DataRef, root: str | None = None, *, require_test: bool = False) -> DataRef:
    """Read the files of `stored` again with its reader version, from `root` if they have moved.

    Returns:
        The reference with the current `test_fingerprint` and `note`.

    Raises:
        InputError: The data that the search uses has changed; or `require_test` is set, as for an audit, and the test
            set is damaged or wholly overlaps the other splits.
    """
    if not stored.fingerprint:
        return stored
    try:
        current = open_data_source(
            method, DataSettings(name=stored.name, root=root or stored.folder), stored.reader_version
        )
    except UnusableTestSetError as error:
        if require_test:
            raise
        current = error.data
    stored.require_same(current)
    if require_test and not method.open_data:
        datasets.check_test_set(current)
    return current
