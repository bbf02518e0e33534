"""Loading a user's `file.py:Name`, from disk or from a stored copy, and collecting the files that it consists of."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

from sweepyard.spaces.errors import InputError, create_unknown_name_error
from sweepyard.trainables import methods
from sweepyard.trainables.api import Method, Stage

from .method_importer import MethodImporter
from .sources import collect_package_sources, collect_sources, compute_fingerprint, read_from_disk
from .trial_kinds import describe_trial_kinds, find_method

type SourceBundle = Mapping[str, str]
"""The files of a user's method, by their paths relative to the directory of its main file."""


@dataclass
class _LoadedFile:
    importer: MethodImporter
    module: ModuleType
    import_time_paths: set[Path]
    """The files that the main file names in import statements or imported while it ran."""
    methods: dict[str, Method] = field(default_factory=dict)


_loaded_files: defaultdict[Path, list[_LoadedFile]] = defaultdict(list)


def load_file_method(address: str, code: SourceBundle) -> Method:
    """Return the method at `address`. The files in `code` take precedence over those on disk."""
    file, _, name = address.rpartition(":")
    loaded = _load_file(Path(file), code)
    if name not in loaded.methods:
        method = find_method(loaded.module, name)
        if method is None:
            known_names = [key for key in vars(loaded.module) if find_method(loaded.module, key)]
            raise create_unknown_name_error(f"{describe_trial_kinds()} in {file}:", name, known_names)
        resolve_name = loaded.importer.resolve_name
        stages = tuple(replace(stage, resolve_name=resolve_name) for stage in method.stages)
        loaded.methods[name] = replace(method, stages=stages, resolve_name=resolve_name)
    return loaded.methods[name]


def read_source_bundle(address: str) -> dict[str, str]:
    """Return the files of the method at `address` as they are on disk. An installed method has none."""
    if ":" not in address:
        return {}
    main_path = Path(address.rpartition(":")[0])
    method = load_file_method(address, {})
    loaded = _load_file(main_path, {})
    importer = loaded.importer
    origins = set(loaded.import_time_paths)
    object_names = [method.open_data, method.redact_data_directory]
    for stage in method.stages:
        object_names += [stage.trainer, stage.applier, stage.redact_state]
    for object_name in filter(None, object_names):
        if origin := importer.find_module_file(object_name.partition(":")[0]):
            origins.add(origin)
    sources: dict[Path, bytes] = {}
    for origin in origins:
        sources |= collect_sources(origin, importer.read_source)
    if method.presets:
        sources[method.presets] = method.presets.read_bytes()
    return {
        path.relative_to(main_path.parent).as_posix(): source.decode(errors="surrogateescape")
        for path, source in sorted(sources.items())
        if path.is_relative_to(main_path.parent)
    }


def compute_bundle_fingerprint(code: SourceBundle) -> str:
    """Return the digest that identifies a version of a user's method. It ignores comments, docstrings and layout."""
    return compute_fingerprint(_encode_source(text) for name, text in code.items() if name.endswith(".py"))


def compute_stage_fingerprint(stage: Stage, address: str, code: SourceBundle) -> str:
    """Return a digest of the trainer's module and of the method's files that it imports, transitively.

    Those are the files in the package of a built-in method, and otherwise those below the module's own directory.

    Args:
        stage: A stage of the method.
        address: The name of an installed method, or `file.py:Name`.
        code: A stored copy of the files of `file.py:Name`.
    """
    module_name = stage.trainer.partition(":")[0]
    if ":" in address:
        loaded = _load_file(Path(address.rpartition(":")[0]), code)
        importer = loaded.importer
        if origin := importer.find_module_file(module_name):
            sources = collect_sources(origin, importer.read_source)
            for path in loaded.import_time_paths - importer.static_paths:
                sources |= collect_sources(path, importer.read_source)
            return compute_fingerprint(sources.values(), stage.version)
    if module_name in sys.modules:
        file = sys.modules[module_name].__file__
    else:
        spec = importlib.util.find_spec(module_name)
        file = spec.origin if spec else None
    if file is None:
        raise ModuleNotFoundError(f"stage {stage.name}: there is no module {module_name}")
    return compute_fingerprint(_collect_installed_sources(module_name, Path(file)).values(), stage.version)


def _collect_installed_sources(module_name: str, origin: Path) -> dict[Path, bytes]:
    prefix = f"{methods.__name__}."
    if not module_name.startswith(prefix):
        return collect_sources(origin)
    directory_name = module_name.removeprefix(prefix).partition(".")[0]
    return collect_package_sources(origin, prefix + directory_name, Path(methods.__path__[0], directory_name))


def _load_file(main_path: Path, code: SourceBundle) -> _LoadedFile:
    main_path = main_path.absolute()
    for name in code:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"the stored copy of {main_path} names a file outside its directory: {name}")
    sources = {main_path.parent / name: _encode_source(text) for name, text in code.items() if name.endswith(".py")}
    if main_path not in sources:
        try:
            sources[main_path] = main_path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {main_path}: {error.strerror}") from None
    for loaded in _loaded_files[main_path]:
        if _has_sources(loaded.importer, sources):
            loaded.importer.install_modules()
            return loaded
    importer = MethodImporter(main_path, sources)
    try:
        module = importer.import_main()
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {main_path} raised {type(error).__name__}: {error}") from None
    loaded = _LoadedFile(importer, module, importer.static_paths | importer.executed_paths)
    _loaded_files[main_path].append(loaded)
    return loaded


def _has_sources(importer: MethodImporter, sources: Mapping[Path, bytes]) -> bool:
    """Return whether `importer` sees the same files as a new importer with `sources` would."""
    return all(
        importer.read_source(path) == (sources[path] if path in sources else read_from_disk(path))
        for path in importer.sources.keys() | sources.keys()
    )


def _encode_source(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
