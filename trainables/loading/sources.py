"""Static analysis of a method's source files: which files a module imports, and their fingerprint."""

import ast
import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

type SourceReader = Callable[[Path], bytes | None]
"""Returns the content of a file, or None if it does not exist."""


class _Import(NamedTuple):
    level: int
    """The number of leading dots; 0 for an absolute import."""
    name: str
    """The dotted name without those dots. In `from a import b` it is `a.b`, whether or not `b` is a module."""


class _ParsedSource(NamedTuple):
    normalized_text: str
    imports: list[_Import]


def read_from_disk(path: Path) -> bytes | None:
    """Return the content of the file `path`, or None if it does not exist."""
    return path.read_bytes() if path.is_file() else None


def collect_sources(origin: Path, read_source: SourceReader = read_from_disk) -> dict[Path, bytes]:
    """Return the module `origin` and every file that it imports, transitively, from its own directory."""
    return _follow_imports(origin, origin.parent, read_source, partial(_list_directory_candidates, origin.parent))


def collect_package_sources(origin: Path, package_name: str, package_directory: Path) -> dict[Path, bytes]:
    """Return the module `origin` and every file of a package that it imports, by relative or absolute name.

    The package's own `__init__.py` declares all stages, so it counts only if a name is imported from it.
    """
    list_candidates = partial(_list_package_candidates, package_name, package_directory)
    return _follow_imports(origin, package_directory, read_from_disk, list_candidates)


def compute_fingerprint(sources: Iterable[bytes], version: int = 1) -> str:
    """Return a digest of Python `sources` and `version` that ignores comments, docstrings, layout and file names."""
    normalized_texts = sorted(_parse_source(source).normalized_text for source in sources)
    return hashlib.sha256("\0".join([str(version), *normalized_texts]).encode()).hexdigest()[:16]


def list_module_files(directory: Path, module_name: str) -> Iterator[Path]:
    """Yield every file below `directory` that importing `module_name` could run, parent packages first."""
    for part in module_name.split("."):
        directory /= part
        yield directory / "__init__.py"
        yield directory.with_name(f"{part}.py")


def _follow_imports(
    origin: Path, root: Path, read_source: SourceReader, list_candidates: Callable[[Path, _Import], Iterable[Path]]
) -> dict[Path, bytes]:
    sources: dict[Path, bytes] = {}
    pending_paths = [origin]
    while pending_paths:
        path = pending_paths.pop()
        if path in sources or (source := read_source(path)) is None:
            continue
        sources[path] = source
        for imported in _parse_source(source).imports:
            pending_paths += [file for file in list_candidates(path, imported) if file.is_relative_to(root)]
    return sources


def _list_directory_candidates(root: Path, importing_path: Path, imported: _Import) -> Iterable[Path]:
    base_directory = importing_path.parents[imported.level - 1] if imported.level else root
    return list_module_files(base_directory, imported.name)


def _list_package_candidates(package_name: str, root: Path, importing_path: Path, imported: _Import) -> Iterable[Path]:
    if imported.level:
        base_directory = importing_path.parents[imported.level - 1]
        name = imported.name
    elif f"{imported.name}.".startswith(f"{package_name}."):
        base_directory = root
        name = imported.name.removeprefix(package_name).removeprefix(".")
    else:
        return []
    module_files = [file for file in list_module_files(base_directory, name) if file.is_file()] if name else []
    return module_files or [base_directory / "__init__.py"]


@cache
def _parse_source(source: bytes) -> _ParsedSource:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Importing the file reports the error, and an import that never runs does no harm.
        return _ParsedSource(source.hex(), [])
    imports = []
    for node in ast.walk(tree):
        _remove_docstrings(node)
        if isinstance(node, ast.Import):
            imports += [_Import(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [_Import(node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names]
    return _ParsedSource(ast.unparse(tree), imports)


def _remove_docstrings(node: ast.AST) -> None:
    """Remove the string statements from the blocks of `node`, including those that document an attribute."""
    for field_name in ("body", "orelse", "finalbody"):
        block = getattr(node, field_name, None)
        if isinstance(block, list) and block:
            block[:] = [statement for statement in block if not _is_string_statement(statement)]
            if not block and not isinstance(node, ast.Module):
                block.append(ast.Pass())


def _is_string_statement(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr):
        return False
    return isinstance(statement.value, ast.Constant) and isinstance(statement.value.value, str)
