"""The shell command that trains one trial of a sweep again."""

import json
import shlex
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.state.plan import NO_SCHEDULER
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.sweep_state import SweepState


def format_reproduction_command(sweep: SweepState, trial: Trial) -> str:
    """Return a `sweepyard run` command that sets every option, so it is independent of presets and defaults."""
    plan = sweep.plan
    target = plan.method
    if plan.title.endswith(f".{plan.stage}"):
        target += f".{plan.stage}"
    arguments = ["sweepyard", "run", target]
    if plan.data["fingerprint"]:
        arguments.append(f"data.name={plan.data['name']}")
    if plan.data["folder"]:
        arguments.append(f"data.root={plan.data['folder']}")
    arguments += [f"use.{stage}={sweep.directory / eventlog.get_input_file(stage)}" for stage in plan.use]
    settings: dict[str, Any] = {
        "trials": 1,
        "epochs": plan.epochs,
        "seed": trial.seed,
        "space": {},
        "objectives": plan.objectives,
        "constraints": plan.constraints,
        "validate_every": plan.validate_every,
        "grace": plan.grace,
        "reduction": plan.reduction,
        # With a scheduler, a single trial is also validated at the rung epochs.
        "scheduler": NO_SCHEDULER if plan.scheduler == NO_SCHEDULER else "asha",
        "resources.cpu": sweep.starts[-1].cpu,
    }
    for name, value in (plan.config | trial.params).items():
        if name.partition(".")[0] not in plan.use:
            settings[f"config.{name}"] = value
    arguments += [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    return shlex.join(arguments)
