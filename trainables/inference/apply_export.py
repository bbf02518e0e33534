"""Running an export on a user's images. No file is overwritten, and no image metadata reaches an output."""

import json
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.image_formats import RAW_SUFFIXES
from sweepyard.trainables.data.image_io import fold_name, inspect_image, map_in_threads
from sweepyard.trainables.data.image_listing import list_images
from sweepyard.trainables.storage.atomic import stage_output_directory
from sweepyard.trainables.utils.interrupts import unwind_on_termination
from sweepyard.trainables.utils.progress import show_progress

RESULTS_FILE = "results.json"

logger = logging.getLogger("sweepyard")


@unwind_on_termination()
def apply_export(
    export_directory: Path, input_paths: Sequence[Path], output_directory: Path, settings: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Run an export on images, and write its output images and `RESULTS_FILE`.

    Args:
        export_directory: The export.
        input_paths: Image files, and directories that are searched recursively.
        output_directory: A new or empty directory.
        settings: The settings of the stage's `Applier`.

    Returns:
        The content of `RESULTS_FILE`: one result for each image.

    Raises:
        InputError: If any argument or image is unusable. Nothing is then written.
    """
    output_names = _assign_output_names(input_paths)
    if not output_names:
        raise InputError(f"there is no image in {', '.join(map(str, input_paths))}")
    with stage_output_directory(output_directory) as staging_directory:
        check_image = partial(inspect_image, check_range=True)
        image_files = list(map_in_threads(check_image, list(output_names), "Checking images"))

        import torch  # It takes seconds, so bad input is reported first.

        from sweepyard.trainables.training.devices import configure_device, disable_tf32
        from sweepyard.trainables.training.seeding import seed_generators

        from .export_reader import Export

        export = Export(export_directory)
        applier = export.create_applier(settings, configure_device(torch.get_num_threads(), gpu_fraction=1))
        results = []
        with torch.no_grad(), disable_tf32():
            for image_file in show_progress(image_files, "Applying"):
                path = image_file.path
                seed_generators(image_file.digest)  # A stochastic model's result is then independent of other inputs.
                try:
                    predictions, output_image = applier(image_file.read())
                except InputError as error:
                    raise InputError(f"{path}: {error}") from None
                output_name = output_names[path]
                result = {"input": path.name if path in input_paths else str(output_name.with_name(path.name))}
                if output_image is not None:
                    _save_without_metadata(output_image, staging_directory / output_name)
                    result["output"] = str(output_name)
                results.append(result | predictions)
        (staging_directory / RESULTS_FILE).write_text(json.dumps(results, indent=1))
    return results


def _save_without_metadata(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes(image.mode, image.size, image.tobytes()).save(path, "PNG", compress_level=3)


def _assign_output_names(input_paths: Sequence[Path]) -> dict[Path, Path]:
    """Map each image to its path relative to its input directory, as a PNG. Colliding names get a numeric suffix."""
    output_names: dict[Path, Path] = {}
    name_counts: Counter[str] = Counter()
    for input_path in dict.fromkeys(input_paths):
        for path in _list_input_images(input_path):
            if path in output_names:
                continue
            relative_path = path.relative_to(input_path) if input_path.is_dir() else Path(path.name)
            stem = relative_path.with_suffix("").as_posix()
            name = stem
            while name_counts[fold_name(name)]:
                name_counts[fold_name(stem)] += 1
                name = f"{stem}-{name_counts[fold_name(stem)]}"
            name_counts[fold_name(name)] += 1
            output_names[path] = Path(f"{name}.png")
    return output_names


def _list_input_images(path: Path) -> list[Path]:
    """Return the images in a directory, logging what is skipped, or the one file that `path` names."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise InputError(f"there is no file or directory {path}")
    if not path.is_dir():
        if path.suffix.lower() in RAW_SUFFIXES:
            raise InputError(f"{path} is in a camera raw format; convert it to PNG or TIFF")
        return [path]
    listing = list_images(path)
    if message := listing.describe_skipped():
        logger.warning("%s", message)
    return listing.images
