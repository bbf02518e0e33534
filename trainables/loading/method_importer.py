"""Importing one version of a user's method file, isolated from every other method and version in the process.

Modules keep their usual `__name__` and `__file__`, so pickles and data files beside the source work as they do in
plain Python. Only one importer is active: its modules are in `sys.modules` and its directories on `sys.path`. Each
module has an `__import__` that activates its own importer, so a lazy import never gets another method's module.
"""

import builtins
import contextlib
import hashlib
import linecache
import pkgutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from .sources import collect_sources, list_module_files, read_from_disk

_STARTUP_TIME = time.time()


class MethodImporter:
    """The finder and loader of the method file `main_path` and of the modules in its directory.

    Args:
        main_path: The method file. It need not exist if `sources` contains it.
        sources: Contents that take precedence over the files on disk.
    """

    _active: ClassVar["MethodImporter | None"] = None

    def __init__(self, main_path: Path, sources: Mapping[Path, bytes]) -> None:
        self.main_path = main_path
        self.sources = dict(sources)
        """Every file that has been read so far. Later edits on disk have no effect."""
        self.static_paths = set(collect_sources(main_path, self.read_source))
        """The files that import statements in the method's directory name."""
        self.executed_paths: set[Path] = set()
        self.main_name = f"sweepyard_method_{hashlib.sha256(bytes(main_path) + sources[main_path]).hexdigest()[:16]}"
        self._directories = [str(main_path.parent)]
        self._added_path_entries: list[str] = []
        self._outer_path: list[str] | None = None
        self._package_names = {self.main_name}
        self._suspended_modules: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import_module}
        self._predates_process = all(
            read_from_disk(path) == source and path.stat().st_mtime < _STARTUP_TIME
            for path, source in self.sources.items()
        )

    def read_source(self, path: Path) -> bytes | None:
        """Return the content that `path` had when it was first read, or None if it does not exist."""
        if path not in self.sources and (source := read_from_disk(path)) is not None:
            self.sources[path] = source
        return self.sources.get(path)

    def import_main(self) -> ModuleType:
        """Execute the method file, and return its module."""
        with self._enter_import(self.main_name):
            module = module_from_spec(self._create_spec(self.main_name, self.main_path))
            sys.modules[self.main_name] = module
            self.exec_module(module)
        return module

    def resolve_name(self, name: str) -> Any:
        """Return the object that `module:attribute` names in this method."""
        with self._enter_import(name.partition(":")[0].partition(".")[0]):
            return pkgutil.resolve_name(name)

    def find_module_file(self, module_name: str) -> Path | None:
        """Return the file of one of the method's own modules without importing it, or None for any other module."""
        if module_name == self.main_name:
            return self.main_path
        if _is_installed(module_name.partition(".")[0]):
            return None
        for directory in self._list_directories():
            *_, package_file, module_file = list_module_files(Path(directory), module_name)
            for path in (package_file, module_file):
                if path in self.sources or path.is_file():
                    return path
        return None

    def install_modules(self) -> None:
        """Replace the modules and `sys.path` entries of the active importer by those of this one."""
        previous = MethodImporter._active
        if previous is self:
            return
        if previous is not None:
            previous._suspend_modules()
        MethodImporter._active = self
        sys.meta_path.insert(0, self)
        self._added_path_entries = [directory for directory in self._directories if directory not in sys.path]
        sys.path += self._added_path_entries
        for package_name in self._package_names - sys.modules.keys():
            sys.modules.update(_pop_package(self._suspended_modules, package_name))

    def _suspend_modules(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        sys.path[:] = [entry for entry in sys.path if entry not in self._added_path_entries]
        for package_name in filter(self._owns_loaded_package, self._package_names):
            self._suspended_modules |= _pop_package(sys.modules, package_name)

    def _owns_loaded_package(self, package_name: str) -> bool:
        return getattr(sys.modules.get(package_name), "__loader__", None) is self

    def _import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        absolute_name = (globals or {}).get("__package__") or "" if level else name
        with self._enter_import(absolute_name.partition(".")[0]):
            return builtins.__import__(name, globals, locals, fromlist, level)

    @contextlib.contextmanager
    def _enter_import(self, package_name: str) -> Iterator[None]:
        """Activate this importer, and hide a module of the same name that the calling program has imported."""
        self.install_modules()
        hidden_modules = {}
        if self._is_shadowed(package_name):
            hidden_modules = _pop_package(sys.modules, package_name)
            sys.modules.update(_pop_package(self._suspended_modules, package_name))
        is_outermost = self._outer_path is None
        if is_outermost:
            self._outer_path = list(sys.path)
        try:
            yield
        finally:
            if is_outermost:
                directories = self._list_directories()
                self._added_path_entries += [entry for entry in directories if entry not in self._directories]
                self._directories = directories
                self._outer_path = None
            if hidden_modules:
                self._suspended_modules |= _pop_package(sys.modules, package_name)
                sys.modules.update(hidden_modules)

    def _is_shadowed(self, package_name: str) -> bool:
        if package_name not in sys.modules or self._owns_loaded_package(package_name):
            return False
        loaded_file = getattr(sys.modules[package_name], "__file__", None)
        if loaded_file is None or package_name in sys.stdlib_module_names or _is_site_path(loaded_file):
            return False
        own_file = self.find_module_file(package_name)
        return own_file is not None and not (self._predates_process and Path(loaded_file).resolve() == own_file)

    def _list_directories(self) -> list[str]:
        """Return the directories that the method's code has added to `sys.path`, and then its own."""
        outer_path = sys.path if self._outer_path is None else self._outer_path
        added_entries = [entry for entry in sys.path if entry not in outer_path and not _is_site_path(entry)]
        return list(dict.fromkeys([*added_entries, *self._directories]))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Implement `MetaPathFinder.find_spec` for the method's own modules."""
        package_name = name.partition(".")[0]
        if path is not None and not self._owns_loaded_package(package_name):
            return None
        directories = [Path(entry).resolve() for entry in (self._list_directories() if path is None else path)]
        stems = [directory / name.rpartition(".")[2] for directory in directories]
        files = (file for stem in stems for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
        origin = next((file for file in files if file in self.sources or file.is_file()), None)
        namespace = next((stem for stem in stems if any(stem in file.parents for file in self.sources)), None)
        if not (origin or namespace) or _is_installed(package_name):
            return None
        if origin is None or self._outer_path is None:
            # A namespace package, or an import by the calling program, follows the order of `sys.path`.
            default_spec = PathFinder.find_spec(name, path)
            if default_spec and default_spec.origin and Path(default_spec.origin).resolve() != origin:
                return None
        self._package_names.add(package_name)
        if origin is not None:
            return self._create_spec(name, origin)
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        spec.submodule_search_locations = [str(namespace)]
        return spec

    def _create_spec(self, name: str, origin: Path) -> ModuleSpec:
        spec = ModuleSpec(name, self, origin=str(origin))  # type: ignore[arg-type]
        spec.has_location = True
        if origin.name == "__init__.py" and name != self.main_name:
            spec.submodule_search_locations = [str(origin.parent)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Implement `Loader.create_module`. None selects the default module type."""
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Implement `Loader.exec_module` on the content in `sources`."""
        if (filename := getattr(module, "__file__", None)) is None:
            return
        source = self.read_source(Path(filename))
        assert source is not None
        self.executed_paths.add(Path(filename))
        if source != read_from_disk(Path(filename)):  # Tracebacks and `inspect` must show the lines that run.
            filename = f"{filename} (stored version {hashlib.sha256(source).hexdigest()[:8]})"
            linecache.cache[filename] = (len(source), None, decode_source(source).splitlines(keepends=True), filename)
        vars(module)["__builtins__"] = self._builtins
        exec(compile(source, filename, "exec"), vars(module))

    def get_data(self, path: str) -> bytes:
        """Read a package's resource file for `pkgutil.get_data`."""
        return Path(path).read_bytes()


def _pop_package(modules: dict[str, ModuleType], package_name: str) -> dict[str, ModuleType]:
    names = [name for name in list(modules) if name == package_name or name.startswith(f"{package_name}.")]
    return {name: modules.pop(name) for name in names}


def _is_site_path(path: str) -> bool:
    return "site-packages" in str(path) or "dist-packages" in str(path)


def _is_installed(package_name: str) -> bool:
    if package_name == "sweepyard" or package_name in sys.stdlib_module_names:
        return True
    spec = PathFinder.find_spec(package_name, [entry for entry in sys.path if _is_site_path(entry)])
    return spec is not None and spec.origin is not None
