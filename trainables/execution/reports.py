"""What a worker tells the controller about a job."""

import errno
import json
import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Self

from sweepyard.trainables.storage.checksums import DamagedFileError
from sweepyard.trainables.utils.redaction import redact_credentials

from .job import JobId

OUT_OF_MEMORY = "out of memory"
MAX_ERROR_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 20_000

type ReportedMetrics = dict[str, float | None]
"""None stands for a value that is not finite."""


class FailureCause(StrEnum):
    EXCEPTION = "exception"
    HOST_OUT_OF_MEMORY = "host_out_of_memory"
    DEVICE_OUT_OF_MEMORY = "device_out_of_memory"
    DAMAGED_FILE = "damaged_file"
    STORAGE_UNAVAILABLE = "storage_unavailable"


@dataclass(frozen=True)
class EpochReport:
    """The job has trained `epoch`, and its checkpoint is durable."""

    job_id: JobId
    epoch: int
    metrics: ReportedMetrics
    seconds: float = 0.0
    is_validated: bool = True
    has_diverged: bool = False


@dataclass(frozen=True)
class TestReport:
    """The job has scored its checkpoint on test data."""

    job_id: JobId
    metrics: ReportedMetrics
    flags: list[str]
    seconds: float


@dataclass(frozen=True)
class CompletionReport:
    """Training has ended before the epoch budget."""

    job_id: JobId


@dataclass(frozen=True)
class FailureReport:
    """The job has raised an exception. `error` and `traceback` contain no credentials."""

    job_id: JobId
    error: str
    traceback: str | None = None
    cause: FailureCause = FailureCause.EXCEPTION

    @classmethod
    def from_exception(cls, job_id: JobId, exception: BaseException) -> Self:
        cause = _classify_exception(exception)
        is_memory_error = cause in (FailureCause.HOST_OUT_OF_MEMORY, FailureCause.DEVICE_OUT_OF_MEMORY)
        error = f"{OUT_OF_MEMORY if is_memory_error else type(exception).__name__}: {exception}"
        traceback_text = "".join(traceback.format_exception(exception))
        return cls(
            job_id,
            redact_credentials(error)[:MAX_ERROR_LENGTH],
            redact_credentials(traceback_text)[-MAX_TRACEBACK_LENGTH:],
            cause,
        )


type Report = EpochReport | TestReport | CompletionReport | FailureReport

_REPORT_TYPES = {
    report_type.__name__: report_type for report_type in (EpochReport, TestReport, CompletionReport, FailureReport)
}


def encode_reports(reports: Sequence[Report]) -> str:
    return json.dumps([[type(report).__name__, asdict(report)] for report in reports])


def decode_reports(text: str) -> list[Report]:
    reports = []
    for type_name, fields in json.loads(text):
        if "cause" in fields:
            fields["cause"] = FailureCause(fields["cause"])
        reports.append(_REPORT_TYPES[type_name](**fields))
    return reports


def _classify_exception(exception: BaseException) -> FailureCause:
    message = str(exception)
    if isinstance(exception, DamagedFileError):
        return FailureCause.DAMAGED_FILE
    if isinstance(exception, OSError) and (exception.errno in (errno.ENOSPC, errno.EDQUOT) or "AWS Error" in message):
        return FailureCause.STORAGE_UNAVAILABLE
    # torch's error is recognised by name, so that the driver need not import torch.
    is_memory_error = isinstance(exception, MemoryError) or type(exception).__name__ == "OutOfMemoryError"
    if is_memory_error or "can't allocate memory" in message:
        return FailureCause.DEVICE_OUT_OF_MEMORY if "CUDA" in message else FailureCause.HOST_OUT_OF_MEMORY
    return FailureCause.EXCEPTION
