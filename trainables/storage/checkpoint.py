"""Checkpoints: one safetensors file, with everything but the tensors as JSON in its header. Nothing is pickled."""

import json
import pickle
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from sweepyard.trainables.utils.redaction import insert_references, mask_bytes, unmask_bytes
from sweepyard.trainables.utils.secret_references import resolve_references

from .atomic import write_atomically
from .checksums import CHECKPOINT_FORMAT, CHECKSUM_PLACEHOLDER, METADATA_KEY, insert_checksum, verify_checkpoint


def write_checkpoint(path: Path, states: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
    """Atomically write a checkpoint. A tensor is stored under its path in `states`, such as `model/body.0.weight`.

    Args:
        path: The file to write.
        states: The state of each part. Secrets in it are replaced by references, which `read_checkpoint` resolves.
        metadata: JSON values, which `read_metadata` returns.

    Raises:
        TypeError: If a state contains a value of an unsupported type.
    """
    tensors: dict[str, torch.Tensor] = {}

    def encode_value(value: Any, name: str) -> Any:
        if isinstance(value, torch.Tensor):
            while name in tensors:
                name += "'"
            tensors[name] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            # Fused optimizers pair the wrong elements, without an error, if their state is restored with other strides.
            return {"tensor": name, "strides": torch.empty_like(value, device="meta").stride()}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            encoded_tensor = encode_value(torch.from_numpy(np.array(value)), name)
            return {"array": encoded_tensor, "scalar": isinstance(value, np.generic)}
        if isinstance(value, bytes):
            content, masked_spans = mask_bytes(value)
            encoded = {"bytes": encode_value(torch.from_numpy(np.frombuffer(content, np.uint8).copy()), name)}
            return encoded | {"masked": masked_spans} if masked_spans else encoded
        if isinstance(value, str) and (template := insert_references(value)) != value:
            return {"template": template}
        if isinstance(value, Mapping):
            pairs = [[encode_value(key, name), encode_value(item, f"{name}/{key}")] for key, item in value.items()]
            return {"items": pairs}
        if isinstance(value, list | tuple):
            items = [encode_value(item, f"{name}/{index}") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(
            f"cannot save {name}: a {type(value).__name__} is not a tensor, array, number, text, list or mapping"
        )

    parts = {name: encode_value(state, name) for name, state in states.items()}
    header_values = {"format": CHECKPOINT_FORMAT, "sha256": CHECKSUM_PLACEHOLDER, "about": metadata, "parts": parts}
    header, data = insert_checksum(save(tensors, {METADATA_KEY: json.dumps(header_values)}))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(header)
        file.write(data)


def read_checkpoint(path: Path, part_names: Collection[str] | None = None) -> dict[str, Any]:
    """Return the state of each part in `part_names` (default: all) on the CPU, or raise `DamagedFileError`."""
    parts = verify_checkpoint(path)["parts"]
    with safe_open(path, "pt") as file:
        names = [name for name in parts if part_names is None or name in part_names]
        return {name: _decode_value(parts[name], file.get_tensor) for name in names}


def read_metadata(path: Path) -> dict[str, Any] | None:
    """Return the `metadata` passed to `write_checkpoint`, or None if `path` was written by another program."""
    if path.suffix.lower() != ".safetensors":
        return None
    with safe_open(path, "pt") as file:
        header = (file.metadata() or {}).get(METADATA_KEY)
    return json.loads(header)["about"] if header else None


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """Return the `model` part of a checkpoint, or a state dict that was saved by safetensors or `torch.save`."""
    if read_metadata(path) is not None:
        return read_checkpoint(path, part_names=["model"])["model"]
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    if not zipfile.is_zipfile(path):
        raise ValueError(
            "it is not in the zip format that torch has written since 1.6; "
            "if it is an older file from a trusted source, load it and save it again with torch.save"
        )
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it is not a plain state dict; save model.state_dict() rather than the model") from None


def _decode_value(value: Any, get_tensor: Callable[[str], torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode_value(item, get_tensor) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        stored = get_tensor(value["tensor"])
        return stored.new_empty_strided(stored.shape, value["strides"]).copy_(stored)
    if "array" in value:
        array = _decode_value(value["array"], get_tensor).numpy()
        return array[()] if value["scalar"] else array
    if "bytes" in value:
        return unmask_bytes(_decode_value(value["bytes"], get_tensor).numpy().tobytes(), value.get("masked", []))
    if "template" in value:
        return str(resolve_references(value["template"]))
    if "tuple" in value:
        return tuple(_decode_value(value["tuple"], get_tensor))
    return dict(_decode_value(value["items"], get_tensor))
