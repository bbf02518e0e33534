"""The files in the output directory of a trial or an upstream stage."""

from collections.abc import Set
from typing import cast

from .base import StoragePath
from .operations import list_files, remove_path


def get_checkpoint_path[P: StoragePath](output_directory: P, epoch: int) -> P:
    """Return the path of the checkpoint that is written after `epoch`."""
    return cast(P, output_directory / f"epoch-{epoch:04d}.safetensors")


def get_image_directory[P: StoragePath](output_directory: P, epoch: int) -> P:
    """Return the directory of the images that `Trainer.pictures` returned after `epoch`."""
    return cast(P, output_directory / f"epoch-{epoch:04d}.pictures")


def get_files_directory[P: StoragePath](output_directory: P) -> P:
    """Return the directory that a trainer receives as `Context.files`."""
    return cast(P, output_directory / "files")


def delete_other_checkpoints(
    output_directory: StoragePath, checkpoint_epochs: Set[int], image_epochs: Set[int] | None = None
) -> None:
    """Delete the checkpoints and images of all other epochs, and the partial files of killed writers.

    No checkpoint is deleted while one of `checkpoint_epochs` is missing, since it may be the only one.

    Args:
        output_directory: A directory that no job is writing to.
        checkpoint_epochs: The epochs whose checkpoints are retained.
        image_epochs: The epochs whose images are retained; by default `checkpoint_epochs`.
    """
    names = [file.name for file in list_files(output_directory)]
    stale_names = {name for name in names if name.endswith(".partial")}
    retained_names = {get_checkpoint_path(output_directory, epoch).name for epoch in checkpoint_epochs}
    if retained_names <= set(names):
        for epoch in checkpoint_epochs if image_epochs is None else image_epochs:
            retained_names.add(get_image_directory(output_directory, epoch).name)
        stale_names |= {name.partition("/")[0] for name in names if name.startswith("epoch-")} - retained_names
    for name in stale_names:
        remove_path(output_directory / name)
