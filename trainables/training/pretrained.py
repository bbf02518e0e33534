"""Pretrained weights from the model hub or a file. Unavailable weights raise; there is no random fallback."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.api import FILE_OPTION_MARKER

if TYPE_CHECKING:
    from torch import nn


def is_weights_file(value: object) -> bool:
    """Return whether `value` is a string with the suffix of a weights file."""
    return isinstance(value, str) and value.lower().endswith((".safetensors", ".pt", ".pth", ".bin"))


def _resolve_if_file(source: str) -> str:
    return str(Path(source).expanduser().resolve()) if is_weights_file(source) else source


WeightsSource = Annotated[str, AfterValidator(_resolve_if_file), FILE_OPTION_MARKER]
"""A weights file, or a model on the Hugging Face hub that has a `model.safetensors`."""


def locate_weights(source: str) -> Path:
    """Return the local file of `source`, downloading it to the hub's cache if needed, or raise `InputError`."""
    if is_weights_file(source):
        if not Path(source).is_file():
            raise InputError(f"there is no weights file {source}")
        return Path(source)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached_path = try_to_load_from_cache(source, "model.safetensors")
        return Path(cached_path if isinstance(cached_path, str) else hf_hub_download(source, "model.safetensors"))
    except Exception as error:
        raise InputError(
            f"cannot get the pretrained weights {source} from the model hub ({_summarize_error(error)}); "
            "name a .safetensors or .pth file instead"
        ) from None


def load_pretrained_weights(network: nn.Module, source: str, network_name: str) -> None:
    """Load every tensor of `network` from `source`. Top-level layers that `network` lacks are ignored.

    Raises:
        InputError: If the weights are unavailable or do not fit. The message calls the network `network_name`.
    """
    from sweepyard.trainables.storage.checkpoint import read_weights

    path = locate_weights(source)
    prefixes = tuple(f"{name}." for name, _ in network.named_children())
    try:
        weights = read_weights(path)
        network.load_state_dict({name: value for name, value in weights.items() if name.startswith(prefixes)})
    except Exception as error:
        raise InputError(f"{source} does not hold the weights of {network_name}: {_summarize_error(error)}") from None


def _summarize_error(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
