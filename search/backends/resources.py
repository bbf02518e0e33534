"""Dividing the resources of a cluster among trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweepyard.search.state.plan import Plan
from sweepyard.spaces import InputError

NodeResources = Mapping[str, float]
"""Amounts by Ray's resource names: `CPU`, `GPU` and `memory`, which is in bytes."""

_GIB = 2**30
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ResourceAllocation:
    """The resources of one trial, and the number of trials that run concurrently."""

    cpu: float
    gpu: float
    concurrency: int
    memory: float = 0
    """In bytes."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))


def allocate_resources(plan: Plan, nodes: Sequence[NodeResources]) -> ResourceAllocation:
    """Return the allocation for the trials of `plan` on `nodes`.

    By default a trial gets one GPU if the cluster has any, and the CPUs are divided evenly among concurrent trials.

    Raises:
        InputError: No node satisfies `plan.resources`, or autoscaling lacks a setting that it needs.
    """
    requested_cpu = plan.resources["cpu"]
    gpu = plan.resources["gpu"]
    memory = (plan.resources.get("memory") or 0) * _GIB
    concurrency = min(plan.trials, plan.concurrency or plan.trials)
    if plan.resources.get("autoscale"):
        if plan.concurrency is None or gpu is None:
            raise InputError("resources.autoscale needs concurrency and resources.gpu")
        return ResourceAllocation(requested_cpu or 1, gpu, concurrency, memory)
    if gpu is None:
        gpu = float(any(node.get("GPU") for node in nodes))
    request = {"CPU": requested_cpu or 1, "GPU": gpu, "memory": memory}
    _check_request(request, nodes)
    concurrency = min(concurrency, _count_slots(request, nodes))
    while requested_cpu is None and _count_slots(request | {"CPU": request["CPU"] + 1}, nodes) >= concurrency:
        request["CPU"] += 1
    return ResourceAllocation(request["CPU"], gpu, concurrency, memory)


def _check_request(request: NodeResources, nodes: Sequence[NodeResources]) -> None:
    for name, amount in request.items():
        max_amount = max(node.get(name, 0) for node in nodes)
        if amount > max_amount:
            limit = f"{max_amount / _GIB:.4g} GiB available" if name == "memory" else f"{max_amount:.4g} {name}s"
            raise InputError(
                f"resources.{name.lower()} is {amount / _GIB if name == 'memory' else amount:g}, but no machine in the "
                f"cluster has more than {limit}; if the cluster adds nodes on demand, set resources.autoscale=true"
            )
    if not _count_slots(request, nodes):
        raise InputError(
            f"no node satisfies resources.cpu={request['CPU']:g}, resources.gpu={request['GPU']:g} "
            f"and resources.memory={request['memory'] / _GIB:g} together"
        )


def _count_slots(request: NodeResources, nodes: Sequence[NodeResources]) -> int:
    """Return the number of trials with `request` that `nodes` can run concurrently."""
    return sum(
        min(_count_resource_slots(name, amount, node.get(name, 0)) for name, amount in request.items() if amount)
        for node in nodes
    )


def _count_resource_slots(name: str, amount: float, capacity: float) -> int:
    if name == "GPU" and amount < 1:
        return int(capacity) * math.floor(1 / amount + _ROUNDING_TOLERANCE)  # A fraction cannot span two GPUs.
    return math.floor(capacity / amount + _ROUNDING_TOLERANCE)
