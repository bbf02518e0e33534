"""The one `ray.tune.Trainable`. It runs any job, and its process is reused for the next."""

import gc
import multiprocessing
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, override

from ray import tune

from sweepyard.trainables.execution.job import Job
from sweepyard.trainables.execution.reports import encode_reports
from sweepyard.trainables.utils.gc_control import disable_gc
from sweepyard.trainables.utils.redaction import redact_file_descriptors
from sweepyard.trainables.utils.secret_references import SecretValue, receive_values

if TYPE_CHECKING:
    from sweepyard.trainables.execution.executor import Executor


class Worker(tune.Trainable):
    """Its config holds `job` as JSON, `threads` and `gpu`. Each result holds `reports` as JSON."""

    @override
    def setup(self, config: dict[str, Any], secrets: Mapping[str, SecretValue] | None = None) -> None:
        """`secrets` are not part of `config`, which Tune writes to disk."""
        self._executor: Executor | None = None
        if secrets:
            receive_values(secrets)
            redact_file_descriptors()
        if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
            # A child that is not forked, such as a DataLoader worker, could not import the method's module.
            multiprocessing.set_start_method("fork")

    @override
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        return True

    @override
    def step(self) -> dict[str, Any]:
        """If this raises, Tune replaces the worker process."""
        self._executor = self._executor or self._create_executor()
        return {"reports": encode_reports(self._executor.run_epoch())}

    @override
    def cleanup(self) -> None:
        if self._executor is not None:
            self._executor.close()
        self._executor = None
        if self.config["gpu"]:
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    @disable_gc()
    def _create_executor(self) -> "Executor":
        # These import torch, which the driver does not need in order to name this class.
        from sweepyard.trainables.execution.executor import GuardedExecutor
        from sweepyard.trainables.training.devices import configure_device

        config = self.config
        return GuardedExecutor(Job.from_json(config["job"]), lambda: configure_device(config["threads"], config["gpu"]))
