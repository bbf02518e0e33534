"""Every use of Ray's private API, for what no public setting does.

`pyproject.toml` holds Ray to one minor version because of this module, and each function has a test that fails if
Ray changes what it relies on. Ray is imported only when a function is called.
"""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def confine_local_node() -> Iterator[None]:
    """Make a Ray node that starts within the block listen on loopback only, and contact nothing.

    The dashboard process queries cloud metadata addresses even with the dashboard and usage statistics off, so it is
    not started. Nor is the autoscaler, which has nothing to scale.
    """
    from ray._private import ray_constants, utils
    from ray._private.node import Node
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    def skip_api_server(node: Node, **_: object) -> None:
        node._webui_url = ""

    AuthenticationTokenLoader.instance().reset_cache()
    try:
        with (
            _replace_attributes(Node, start_api_server=skip_api_server, start_monitor=lambda node: None),
            # As with a minimal installation, the agent then starts sooner and exports no metrics.
            _replace_attributes(utils, get_dashboard_dependency_error=ImportError),
            # Ray has read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER on import.
            _replace_attributes(ray_constants, ENABLE_RAY_CLUSTER=False),
        ):
            yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()


def skip_callback_usage_tags() -> contextlib.AbstractContextManager[None]:
    """Keep Tune from importing MLflow and every other installed tracker in order to classify its callbacks."""
    from ray.air._internal import usage

    return _replace_attributes(usage, tag_callbacks=lambda callbacks: False)


def reuse_prestarted_workers() -> contextlib.AbstractContextManager[None]:
    """Let Tune use the workers that a local Ray has started, which already have the driver's environment.

    Tune would give its actors environment variables of their own, for which Ray starts new processes.
    """
    from ray.tune.execution import class_cache

    return _replace_attributes(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=())


def get_temp_directory() -> str:
    """Return the directory in which Ray creates its sessions, which follows RAY_TMPDIR and TMPDIR."""
    from ray._common.utils import get_default_ray_temp_dir

    return get_default_ray_temp_dir()


def create_temp_directory(path: str) -> None:
    """Create Ray's temporary directory as Ray does, so that all users of the machine can share it."""
    from ray._common.utils import try_to_create_directory

    try_to_create_directory(path)


def get_temp_directory_argument(path: str) -> dict[str, Any]:
    """Return the argument of `ray.init` that sets its temporary directory."""
    return {"_temp_dir": path}


def create_trainable(trainable_class: Any, config: dict[str, Any], log_directory: str) -> Any:
    """Instantiate a `tune.Trainable` outside Tune, without writing to `~/ray_results` or looking up a route."""
    import ray.util
    from ray.tune.trainable import trainable

    with (
        _replace_attributes(trainable, DEFAULT_STORAGE_PATH=log_directory),
        _replace_attributes(ray.util, get_node_ip_address=lambda: "127.0.0.1"),
    ):
        return trainable_class(config)


def set_iteration(trainable: Any, iteration: int) -> None:
    """Set what `iteration` and `training_iteration` return for a `tune.Trainable`."""
    trainable._iteration = iteration


def set_function_session(session: Any) -> None:
    """Route `tune.report`, `tune.get_checkpoint` and `tune.get_context` to `session`, or with None to nothing."""
    from ray.train._internal import session as session_module

    session_module._session = session


@contextlib.contextmanager
def _replace_attributes(owner: object, **replacements: Any) -> Iterator[None]:
    """Replace attributes of `owner` within the block. Raises `AttributeError` if one does not exist."""
    originals = {name: getattr(owner, name) for name in replacements}
    try:
        for name, value in replacements.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)
