"""Removing the values of secrets from messages, output streams, source code and checkpoint contents."""

import contextlib
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any, TextIO
from urllib.parse import quote

from .credentials import replace_embedded_credentials
from .secret_references import find_value, format_reference, get_known_values

MASK = "***"
_CREDENTIAL_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIAL|(ACCESS|API|PRIVATE)_KEY", re.IGNORECASE)
_MIN_LENGTH_IN_MESSAGES = 4
_MIN_LENGTH_IN_DATA = 8
"""A shorter value would match data or code by chance."""

type MaskedSpan = tuple[int, int, str]
"""The offset and length of masked bytes, and the name of the variable that holds them."""


def redact_known_secrets(text: str) -> str:
    """Mask the secrets that this process knows, also in their escaped and URL-encoded forms."""
    values = {str(value) for value in list(get_known_values().values())}

    def add_value(value: str) -> str:
        values.add(value)
        return value

    for value in list(values):
        replace_embedded_credentials(value, add_value)
        values.update(line for line in value.splitlines() if len(line) >= _MIN_LENGTH_IN_DATA)
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _MIN_LENGTH_IN_MESSAGES:
            for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")):
                text = text.replace(form, MASK)
    return text


def redact_credentials(text: str) -> str:
    """Mask known secrets, the values of credential-like environment variables, and credentials in URLs."""
    text = redact_known_secrets(text)
    for name, value in os.environ.items():
        if len(value) >= _MIN_LENGTH_IN_DATA and _CREDENTIAL_VARIABLE.search(name):
            text = text.replace(value, MASK)
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    text = re.sub(r"(?i)(\btoken=)[^&\s'\"]+", rf"\1{MASK}", text)
    return replace_embedded_credentials(text, lambda _: MASK)


def redact_string_literals(source: str) -> str:
    """Mask each string literal in Python `source` that is exactly a known secret and cannot be a dictionary key."""
    for _, value in _list_long_secrets():
        if not value.isidentifier() or re.search(r"\d", value):
            source = source.replace(f'"{value}"', f'"{MASK}"').replace(f"'{value}'", f"'{MASK}'")
    return source


def insert_references(text: str) -> str:
    """Replace each known secret in `text` by its reference, which `resolve_references` reverses."""
    for variable_name, value in _list_long_secrets():
        text = text.replace(value, format_reference(variable_name))
    return text


def mask_bytes(content: bytes) -> tuple[bytes, list[MaskedSpan]]:
    """Overwrite each known secret in a file's `content`. Lengths and offsets, which pickles record, are kept."""
    spans: list[MaskedSpan] = []
    for variable_name, value in _list_long_secrets():
        encoded = value.encode(errors="surrogateescape")
        spans += [(match.start(), len(encoded), variable_name) for match in re.finditer(re.escape(encoded), content)]
        content = content.replace(encoded, b"*" * len(encoded))
    return content, spans


def unmask_bytes(content: bytes, spans: list[MaskedSpan]) -> bytes:
    """Reverse `mask_bytes` for each secret that is available and still has the same length."""
    if not spans:
        return content
    buffer = bytearray(content)
    for offset, length, variable_name in spans:
        encoded = str(find_value(variable_name) or "").encode(errors="surrogateescape")
        if len(encoded) == length:
            buffer[offset : offset + length] = encoded
    return bytes(buffer)


def _list_long_secrets() -> list[tuple[str, str]]:
    items = [(name, str(value)) for name, value in get_known_values().items()]
    return sorted((item for item in items if len(item[1]) >= _MIN_LENGTH_IN_DATA), key=lambda item: -len(item[1]))


class _RedactingStream:
    """A text stream that masks known secrets in what is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact_known_secrets(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@cache
def redact_file_descriptors() -> None:
    """From now on, mask known secrets in all that this process and its children write to stdout and stderr."""
    for descriptor in (1, 2):
        read_end, write_end = os.pipe()
        threading.Thread(target=_copy_redacted_lines, args=(read_end, os.dup(descriptor)), daemon=True).start()
        os.dup2(write_end, descriptor)
        os.close(write_end)


def _copy_redacted_lines(source_descriptor: int, target_descriptor: int) -> None:
    settings: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    with os.fdopen(source_descriptor, **settings) as source, os.fdopen(target_descriptor, "w", **settings) as target:
        for line in source:
            with contextlib.suppress(OSError):  # The pipe must be drained even if the log's disk is full.
                target.write(redact_known_secrets(line))
                target.flush()


@contextlib.contextmanager
def redact_output() -> Iterator[None]:
    """Mask known secrets in `sys.stdout` and `sys.stderr` within the block."""
    if not get_known_values():
        yield
        return
    stdout: Any = _RedactingStream(sys.stdout)
    stderr: Any = _RedactingStream(sys.stderr)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield
