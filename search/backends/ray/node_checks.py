"""Checking, before any trial starts, that every node of a cluster can run one."""

import importlib.metadata
import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweepyard.search.backends.resources import NodeResources, ResourceAllocation
from sweepyard.search.state.plan import Plan
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.loading.source_bundle import SourceBundle
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.redaction import redact_credentials

_CHECK_TIMEOUT_SECONDS = 120


def list_node_resources() -> list[NodeResources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def check_nodes(plan: Plan, resources: ResourceAllocation, storage_root: StoragePath, code: SourceBundle) -> None:
    """Raise one `InputError` that names the fault of each node that is large enough for a trial but cannot run it."""
    nodes = [
        node
        for node in ray.nodes()
        if node["Alive"]
        if node["Resources"].get("CPU", 0) >= resources.cpu and node["Resources"].get("GPU", 0) >= resources.gpu
    ]
    probe_directory = storage_root / f".probe-{uuid.uuid4().hex}"
    root_exists = storage.is_remote(storage_root) or storage.get_local_mirror(storage_root).exists()
    version = importlib.metadata.version("sweepyard")
    arguments = (version, str(probe_directory), plan.data["folder"], plan.method, dict(code))
    try:
        storage.write_file(probe_directory / "driver", b"probe")
        task = ray.remote(num_cpus=0, max_retries=0)(_create_node_check())
        strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        references = [task.options(scheduling_strategy=strategy).remote(*arguments) for strategy in strategies]
        ray.wait(references, num_returns=len(references), timeout=_CHECK_TIMEOUT_SECONDS)
        messages = [
            f"the node {node['NodeManagerAddress']} {fault}"
            for node, reference in zip(nodes, references, strict=True)
            if (fault := _get_node_fault(reference))
        ]
    finally:
        storage.remove_path(probe_directory)
        if not root_exists and not storage.list_children(storage_root):
            storage.remove_path(storage_root)
    if messages:
        raise InputError(redact_credentials("; ".join(dict.fromkeys(messages))))


def _get_node_fault(reference: Any) -> str | None:
    try:
        return ray.get(reference, timeout=0.1)
    except ray.exceptions.GetTimeoutError:
        return f"did not respond within {_CHECK_TIMEOUT_SECONDS} s"
    except ray.exceptions.RayTaskError as error:
        return f"failed the check: {error.cause}"
    except ray.exceptions.RayError:
        return None  # It has just left the cluster.


def _create_node_check() -> Callable[..., str | None]:
    """Return a nested function. Ray pickles that by value, so it also runs where sweepyard is not installed."""

    def find_fault(version: str, probe_path: str, data_directory: str | None, address: str, code: Any) -> str | None:
        import importlib.metadata
        import os
        from pathlib import Path

        try:
            if (node_version := importlib.metadata.version("sweepyard")) != version:
                return f"has sweepyard {node_version}, not {version}"
            from sweepyard.trainables import load_method, storage
        except ImportError as error:
            return f"does not have sweepyard installed ({error})"
        probe_directory = storage.parse_path(probe_path)
        try:
            (probe_directory / "driver").read_bytes()
            storage.write_file(probe_directory / f"node-{os.urandom(8).hex()}", b"probe")
        except OSError as error:
            return f"cannot read and write the home {probe_directory.parent}, which all nodes must share ({error})"
        if data_directory and not (Path(data_directory).is_dir() and any(Path(data_directory).iterdir())):
            return f"does not have the data in {data_directory}"
        try:
            load_method(address, code)
        except ValueError as error:
            return f"cannot load the method: {error}"
        return None

    return find_fault
