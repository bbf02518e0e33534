"""Recognising credentials in option values, by the option's name or by the value's form."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL_NAME = re.compile(
    r"(^|_)(\w*passw(or)?d|passphrase|pwd|secret|credentials?|authorization|access_key_id"
    r"|(api|access|secret|private|auth|account|subscription|licen[cs]e|encryption|signing)_?key"
    r"|(api|access|auth|bearer|refresh|session|secret|hf|hub)_?token)$"
)
_AMBIGUOUS_NAME = re.compile(r"(^|_)(token|key|auth|pass|pw|cookie)$")
_VOCABULARY_TOKEN_NAME = re.compile(
    r"(^|_)(pad|padding|eos|bos|eot|unk|sep|cls|class|mask|start|end|stop|special|placeholder|trigger|target|image)_token$"
)
_OPAQUE_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|[A-Za-z]{20,}")
_IDENTIFIER_VALUE = re.compile(r"[a-z]+\d{0,3}([_./@-]([a-z]+\d{0,3}|\d{1,3}))*")
_EMBEDDED_CREDENTIAL = re.compile(
    r"""://[^/\s:@]*:(?P<url_password>[^/\s]+)@
    | https?://(?P<url_token>[^/\s:@]{16,})@
    | (?i:(?:password|passwd|pwd|secret|signature|credential|(?:api|access|account)[_-]?key|(?:access|auth)[_-]?token
        |(?<=[?&;])(?:token|key|sig)))=(?P<parameter>[^&;\s'"]+)
    | \b(?:Bearer|Basic)\ (?P<header>(?=\S*[\d=])[\w.~+/=-]{12,})
    | hooks\.slack\.com/services/(?P<webhook>\S+)
    | (?<![\w-])(?P<prefixed>sk-[\w-]{14,} | hf_[A-Za-z0-9]{30,} | gh[pousr]_\w{30,} | github_pat_\w{30,}
        | glpat-[\w-]{20,} | xox[abprs]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16} | AIza[\w-]{35} | eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+)
    | (?P<private_key>-----BEGIN\ [A-Z ]*PRIVATE\ KEY-----[^-]+-----END\ [A-Z ]*PRIVATE\ KEY-----)
    """,
    re.VERBOSE,
)


def has_credential_name(name: str) -> bool:
    """Return whether any text in an option called `name`, such as `api_key` or `db/Password`, is a credential."""
    return _CREDENTIAL_NAME.search(_normalize_name(name)) is not None


def is_credential(name: str, value: Any) -> bool:
    """Return whether the whole `value` of the option `name` is a credential."""
    normalized_name = _normalize_name(name)
    if isinstance(value, int) and not isinstance(value, bool):
        return normalized_name.endswith(("password", "passwd"))
    if not isinstance(value, str) or not value or (value.startswith("/") and Path(value[:200]).parent.is_dir()):
        return False
    if has_credential_name(name):
        return True
    if not _AMBIGUOUS_NAME.search(normalized_name) or _VOCABULARY_TOKEN_NAME.search(normalized_name):
        return False
    if normalized_name.endswith("token"):
        return re.fullmatch(r"[\w.~+/=:-]{8,}", value) is not None
    return _OPAQUE_VALUE.fullmatch(value) is not None and _IDENTIFIER_VALUE.fullmatch(value) is None


def replace_embedded_credentials(text: str, get_replacement: Callable[[str], str]) -> str:
    """Replace each credential that is recognisable inside `text`, such as the password of a URL."""

    def replace_match(match: re.Match[str]) -> str:
        assert match.lastgroup is not None
        start, end = match.span(match.lastgroup)
        return text[match.start() : start] + get_replacement(text[start:end]) + text[end : match.end()]

    return _EMBEDDED_CREDENTIAL.sub(replace_match, text)


def _normalize_name(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()
