"""The workload of each stage of each method: as sweepyard runs it, and as a baseline structured like the original.

A module's `WORK` maps a name to a function of `(variant, directory)` that returns the call to time. `variant` is
`baseline` or a value of the `precision` option. Time does not depend on the pixels or the weights, so both are random.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sweepyard.trainables import Context, Method, Preparer, Product, Trainer
from sweepyard.trainables.data.datasets import DataRef

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Call = Callable[[], object]


def create_trainer(
    method: Method,
    stage_name: str,
    files_directory: Path,
    data: DataRef,
    supplied_outputs: Mapping[str, Product] = {},
    **options: Any,
) -> Trainer:
    """Build the trainer of a stage, on upstream stages that are initialized but not trained.

    Args:
        method: The method that has the stage.
        stage_name: The stage to build.
        files_directory: The `context.files` of all stages.
        data: The data set of all stages.
        supplied_outputs: The outputs of upstream stages that are not to be built.
        **options: The stage's options. Upstream stages use their defaults.
    """
    stage = method.get_stage(stage_name)
    validated_options = stage.options.validate_values(options)
    upstream = dict(supplied_outputs)
    for name in stage.needs:
        dependency = method.get_stage(name)
        if name in upstream or name in validated_options.unused_stages() or dependency.judges == "audit":
            continue
        weights = {}
        if not issubclass(dependency.load_trainer_class(), Preparer):
            weights = (
                create_trainer(method, name, files_directory, data, supplied_outputs).parts()["model"].state_dict()
            )
        upstream[name] = Product(dependency.options(), dict(weights), files_directory)
    context = Context(data=data, device=DEVICE, seed=0, epochs=1, upstream=upstream, files=files_directory)
    return stage.load_trainer_class()(validated_options, context)


def create_baseline_epoch(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    iterate_batches: Callable[[], Iterable],
    compute_loss: Callable,
) -> Call:
    """Return a baseline training epoch: eager float32, with the loss copied to the host in each step."""

    def train_epoch() -> None:
        network.train()
        for inputs, targets in iterate_batches():
            optimizer.zero_grad()
            loss = compute_loss(network(inputs.to(DEVICE)), targets.to(DEVICE))
            loss.backward()
            optimizer.step()
            loss.item()

    return train_epoch
