"""Recognizing unedited report files, which are the only existing files that a report replaces.

Each file embeds the SHA-256 digest of its other bytes, as a comment of its format.
"""

import hashlib
import re
import time
import zlib
from pathlib import Path

_DIGEST_LABEL = b"sweepyard-sha256"
_DIGEST_PATTERN = re.compile(_DIGEST_LABEL + rb"[\0 ]([0-9a-f]{64})")
_MAX_FILE_BYTES = 2**30

_RELEASE_0_2_PAGE = re.compile(
    rb'\s*<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta name="viewport" .*?'
    rb'</h1>\n<p class="note">A sweepyard report, made (\d{4}-\d\d-\d\d \d\d:\d\d)\. .*\n</body>\n</html>',
    re.DOTALL,
)
_RELEASE_0_2_WRITE_SECONDS = 180
"""An upper bound on the time between rendering a page and writing it, and between that and writing its last figure."""


def embed_digest(content: bytes, path: Path) -> bytes:
    """Return the `content` of an HTML, PNG or PDF file with its digest inserted. `path` gives the format."""
    comment, trailer = _format_comment(hashlib.sha256(content).hexdigest().encode(), path)
    offset = content.rindex(trailer)
    return content[:offset] + comment + content[offset:]


def is_unedited_output(path: Path, page_path: Path) -> bool:
    """Return whether the regular file `path`, the page `page_path` or one of its figures, is unedited output."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        return False
    content = path.read_bytes()
    if digests := _DIGEST_PATTERN.findall(content):
        comment, _ = _format_comment(digests[-1], path)
        return hashlib.sha256(content.replace(comment, b"", 1)).hexdigest().encode() == digests[-1]
    if path == page_path:
        return _is_release_0_2_page(path)
    return _is_release_0_2_figure(path, content, page_path)


def _format_comment(digest: bytes, path: Path) -> tuple[bytes, bytes]:
    """Return the comment that holds `digest`, and the bytes before whose last occurrence it is inserted."""
    if path.suffix == ".png":
        text = _DIGEST_LABEL + b"\0" + digest
        chunk = b"tEXt" + text
        return len(text).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4), b"\0\0\0\0IEND"
    if path.suffix == ".pdf":
        return b"%% %s %s\n" % (_DIGEST_LABEL, digest), b"startxref"
    return b"<!-- %s %s -->\n" % (_DIGEST_LABEL, digest), b"</html>"


def _is_release_0_2_page(path: Path) -> bool:
    """Release 0.2 embedded no digest. Its page counts as unedited if it was last modified at the time it states."""
    if not (match := _RELEASE_0_2_PAGE.fullmatch(path.read_bytes())):
        return False
    rendered_time = time.mktime(time.strptime(match[1].decode(), "%Y-%m-%d %H:%M"))
    return 0 <= path.stat().st_mtime - rendered_time <= _RELEASE_0_2_WRITE_SECONDS


def _is_release_0_2_figure(path: Path, content: bytes, page_path: Path) -> bool:
    """Release 0.2 wrote the figures with Matplotlib, directly after the page."""
    if b"Matplotlib v" not in content or not content.endswith((b"IEND\xaeB`\x82", b"%%EOF\n")):
        return False
    if not page_path.is_file() or not _is_release_0_2_page(page_path):
        return False
    return 0 <= path.stat().st_mtime - page_path.stat().st_mtime <= _RELEASE_0_2_WRITE_SECONDS
