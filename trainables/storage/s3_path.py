"""Paths in S3-compatible storage. The endpoint and credentials come from each node's `AWS_*` variables."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyarrow import fs

S3_SCHEME = "s3://"


@cache
def _create_filesystem(bucket: str, endpoint: str | None) -> fs.S3FileSystem:
    # By default the client would query the EC2 instance metadata service for credentials.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(region=region, endpoint_override=endpoint, allow_delayed_open=True, request_timeout=60)


@dataclass(frozen=True, order=True)
class S3Path:
    """Has the subset of the `Path` interface that has the same meaning in a bucket."""

    key: str
    """The bucket name and the object key, joined by a slash."""

    def __str__(self) -> str:
        return S3_SCHEME + self.key

    def __truediv__(self, name: str | os.PathLike[str]) -> S3Path:
        return S3Path(f"{self.key}/{os.fspath(name)}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> S3Path:
        return S3Path(self.key.rpartition("/")[0])

    @property
    def filesystem(self) -> fs.S3FileSystem:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _create_filesystem(self.key.partition("/")[0], endpoint)

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_stream(self.key, compression=None) as stream:
            return stream.read()

    def is_file(self) -> bool:
        return self.filesystem.get_file_info(self.key).is_file
