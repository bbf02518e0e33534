"""The stored form of plans and events. Only this module knows the stored keys and the older record formats.

Format 2 lacks the `rewind` event and the keys `code`, `digest`, `retry` and `sources`, and may hold literal
credentials. Format 1 also lacks the events `test`, `drop` and `close`.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from sweepyard.search.state.events import (
    DriverEnded,
    DriverStarted,
    EpochCompleted,
    Event,
    JobRequeued,
    StageRegistered,
    StatusChanged,
    SweepClosed,
    TrialCreated,
    TrialRewound,
    TrialsEvicted,
    TrialTested,
)
from sweepyard.search.state.plan import AuditSpec, FinalistSource, Plan
from sweepyard.search.state.runs import Result
from sweepyard.search.state.status import RetryCause, Status
from sweepyard.spaces import InputError
from sweepyard.trainables.execution.job import JobId
from sweepyard.trainables.utils.redaction import redact_known_secrets
from sweepyard.trainables.utils.secret_references import protect_credentials

RECORD_FORMAT = 3
TRIAL_COLUMN = "trial"
EPOCH_COLUMN = "epoch"
SECONDS_COLUMN = "seconds"
VALIDATED_COLUMN = "validated"
METRICS_COLUMN = "metrics"
REWIND_MARKER = b'"event": "rewind"'
"""Part of each stored line that discards results."""

type StoredEvent = dict[str, Any]

_STATUSES = {status.value: status for status in Status}


def encode_header(sweep_id: str, plan: Plan) -> bytes:
    """Return the content of `sweep.json`."""
    return json.dumps({"format": RECORD_FORMAT, "id": sweep_id, "plan": encode_plan(plan)}, indent=1).encode()


def encode_plan(plan: Plan) -> dict[str, Any]:
    values = {field.name: getattr(plan, field.name) for field in fields(plan)}
    return values | {"audit": plan.audit and _encode_audit(plan.audit)}


def decode_plan(values: Mapping[str, Any]) -> Plan:
    audit = values.get("audit")
    return Plan(**{**values, "audit": audit and _decode_audit(audit)})


def encode_result(result: Result) -> dict[str, Any]:
    """Return `result` as a `stage` event and a cache entry store it."""
    epoch, metrics, seconds, time, is_validated = result
    return {"epoch": epoch, "metrics": metrics, "seconds": seconds, "time": time, "validated": is_validated}


def decode_result(values: Mapping[str, Any]) -> Result:
    return Result(values["epoch"], values["metrics"], values["seconds"], values["time"], values["validated"])


def encode_event(event: Event) -> StoredEvent:
    """Return `event` as the JSON object of its line. The `progress` callback receives the same object."""
    kind, values = _encode_fields(event)
    return {"event": kind, "time": event.time} | {key: value for key, value in values.items() if value is not None}


def encode_line(event: Event) -> bytes:
    return json.dumps(encode_event(event), allow_nan=False).encode() + b"\n"


class RecordDecoder:
    """Decodes the plan in `header`, the content of `sweep.json`, and then the lines of that sweep's log.

    Both raise `ValueError`, `LookupError` or `TypeError` if the input is damaged.
    """

    def __init__(self, header: bytes) -> None:
        values = json.loads(header)
        if values["format"] > RECORD_FORMAT:
            raise InputError(f"the sweep has record format {values['format']}; upgrade sweepyard to open it")
        stored_plan = decode_plan(values["plan"])
        self.sweep_id: str = values["id"]
        self.plan = _protect_plan(stored_plan)
        self._has_literal_credentials = self.plan != stored_plan

    def decode_line(self, line: bytes) -> Event:
        values = json.loads(line.decode())
        if self._has_literal_credentials:
            values = _protect_event(values)
        if (decode := _DECODERS.get(values["event"])) is None:
            raise ValueError(f"unknown event {values['event']!r}")
        event = decode(values)
        event.time = values["time"]
        return event


def _encode_fields(event: Event) -> tuple[str, dict[str, Any]]:
    match event:
        case EpochCompleted():
            return "result", _encode_job_id(event.job_id) | {
                "status": event.status.value,
                "epoch": event.epoch,
                "validated": event.is_validated,
                "metrics": event.metrics,
                "seconds": event.seconds,
                "digest": event.digest,
            }
        case StatusChanged():
            return "status", _encode_job_id(event.job_id) | {
                "status": event.status.value,
                "error": event.error,
                "traceback": event.traceback,
                "stages": event.stage_keys,
                "code": event.code_version,
            }
        case JobRequeued():
            return "status", _encode_job_id(event.job_id) | {
                "status": Status.PENDING.value,
                "error": event.error,
                "retry": event.cause.value,
                "concurrency": event.concurrency,
            }
        case TrialCreated():
            return "trial", {
                "trial": event.trial_number,
                "params": event.params,
                "seed": event.seed,
                "reference": event.is_reference,
                "bracket": event.bracket,
            }
        case StageRegistered():
            return "stage", {
                "key": event.job_id,
                "stage": event.stage,
                "options": event.options,
                "epochs": event.epochs,
                "status": event.status.value,
                "results": list(map(encode_result, event.results)),
                "digest": event.digest,
            }
        case TrialTested():
            return "test", {
                "trial": event.job_id,
                "status": Status.FINISHED.value,
                "metrics": event.metrics,
                "flags": event.flags,
                "seconds": event.seconds,
            }
        case TrialRewound():
            return "rewind", {"trial": event.job_id, "to_epoch": event.to_epoch, "error": event.error}
        case TrialsEvicted():
            return "drop", {"trials": event.trial_numbers}
        case SweepClosed():
            return "close", {"trials": event.pruned_numbers, "spent": event.is_out_of_time}
        case DriverStarted():
            return "start", {
                "changes": event.plan_changes,
                "versions": event.library_versions,
                "cpu": event.cpu,
                "gpu": event.gpu,
                "concurrency": event.concurrency,
                "memory": event.memory,
            }
        case DriverEnded():
            return "end", {}
    raise TypeError(f"{type(event).__name__} has no stored form")


def _encode_job_id(job_id: JobId) -> dict[str, Any]:
    return {"key": job_id} if isinstance(job_id, str) else {"trial": job_id}


def _decode_job_id(values: StoredEvent) -> JobId:
    return values["trial"] if "trial" in values else values["key"]


def _decode_epoch(values: StoredEvent) -> Event:
    return EpochCompleted(
        _decode_job_id(values),
        _STATUSES[values["status"]],
        values["epoch"],
        values["metrics"],
        values["seconds"],
        values["validated"],
        values.get("digest"),
    )


def _decode_status(values: StoredEvent) -> Event:
    job_id = _decode_job_id(values)
    if "retry" in values:
        return JobRequeued(job_id, RetryCause(values["retry"]), values["error"], values.get("concurrency"))
    status = _STATUSES[values["status"]]
    return StatusChanged(
        job_id, status, values.get("error"), values.get("traceback"), values.get("stages"), values.get("code")
    )


def _decode_trial(values: StoredEvent) -> Event:
    return TrialCreated(values["trial"], values["params"], values["seed"], values["reference"], values["bracket"])


def _decode_stage(values: StoredEvent) -> Event:
    status = _STATUSES[values["status"]]
    results = list(map(decode_result, values["results"]))
    return StageRegistered(
        values["key"], values["stage"], values["options"], values["epochs"], status, results, values.get("digest")
    )


def _decode_start(values: StoredEvent) -> Event:
    return DriverStarted(
        concurrency=values["concurrency"],
        cpu=values["cpu"],
        gpu=values["gpu"],
        memory=values.get("memory", 0),
        plan_changes=values["changes"],
        library_versions=values["versions"],
    )


_DECODERS: dict[str, Callable[[StoredEvent], Event]] = {
    "result": _decode_epoch,
    "status": _decode_status,
    "trial": _decode_trial,
    "stage": _decode_stage,
    "start": _decode_start,
    "test": lambda values: TrialTested(values["trial"], values["metrics"], values["flags"], values["seconds"]),
    "rewind": lambda values: TrialRewound(values["trial"], values["to_epoch"], values["error"]),
    "drop": lambda values: TrialsEvicted(values["trials"]),
    "close": lambda values: SweepClosed(values["trials"], values["spent"]),
    "end": lambda values: DriverEnded(),
}


def _encode_audit(audit: AuditSpec) -> dict[str, Any]:
    return {
        "sweep": audit.sweep_name,
        "id": audit.sweep_id,
        "finalists": audit.finalist_numbers,
        "baseline": audit.baseline_index,
        "seeds": audit.seeds,
        "rungs": audit.validation_epochs,
        "sources": [{"code": source.code_version, "stages": source.stage_keys} for source in audit.sources],
    }


def _decode_audit(values: Mapping[str, Any]) -> AuditSpec:
    return AuditSpec(
        sweep_name=values["sweep"],
        sweep_id=values["id"],
        finalist_numbers=values["finalists"],
        baseline_index=values["baseline"],
        seeds=values["seeds"],
        validation_epochs=values.get("rungs", []),
        sources=[FinalistSource(source["code"], source["stages"]) for source in values.get("sources", [])],
    )


def _protect_plan(plan: Plan) -> Plan:
    """Return `plan` with references in place of literal credentials."""
    space = {
        name: {kind: protect_credentials(values, name) for kind, values in declaration.items()}
        for name, declaration in plan.space.items()
    }
    return replace(plan, config=protect_credentials(plan.config), space=space, points=protect_credentials(plan.points))


def _protect_event(values: StoredEvent) -> StoredEvent:
    protected = dict(values)
    for key in values.keys() & {"params", "options"}:
        protected[key] = protect_credentials(values[key])
    for key in ("error", "traceback"):
        if values.get(key):
            protected[key] = redact_known_secrets(values[key])
    return protected
