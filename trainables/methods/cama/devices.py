"""Inference of camera devices from directory names, and the data note that lists the devices."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from sweepyard.trainables.data.data_notes import format_count, join_notes

from .splits import CameraImage

_MAX_LISTED_MODELS = 6
_MAX_LISTED_DEVICES = 5
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?"
)
_NON_DEVICE_WORD = (
    f"{_MONTH}|spring|summer|autumn|fall|winter|q|day|week|month|year|session|shoot|roll|batch|part|set|scene|"
    "train(ing)?|val(id(ation)?)?|test(ing)?|dcim|raw|jpe?g|png|tiff?|images?|photos?|pictures?|originals?|edited|"
    "cop(y|ies)|backup|flat(field)?|nat(ural)?|indoors?|outdoors?|night"
)
_NON_DEVICE_NAME = re.compile(
    rf"[\d\W_]*(({_NON_DEVICE_WORD})[\d\W_]*)+"  # March 2026, day_3, train
    r"|(.*[\W_])?(19|20)\d\d([\W_]?(0[1-9]|1[0-2])([\W_]?[0-3]\d)?)?([\W_].*)?"  # 2026-01, 20260115, Rome 2025
    r"|\d{1,2}[-._]\d{1,2}([-._]\d\d)?"  # 15.01.26
    r"|[1-9]\d\d(?=\w{0,4}[a-z_])\w{5}",  # 100CANON, the directories of a memory card
    re.IGNORECASE,
)
_DEVICE_NAME = re.compile(
    r"(.*[\W_])?(dev(ice)?|cam(era)?|body|unit|phone|serial|sn)([\W_]*(\d+|[a-z])|[\W_]+[a-z]*\d[a-z\d]*)",
    re.IGNORECASE,
)


def infer_directory_device(subdirectory: str) -> str:
    """Return `subdirectory` as a device, or "" if it is named like a date, a split or another grouping of images."""
    return "" if _NON_DEVICE_NAME.fullmatch(subdirectory) else subdirectory


def describe_devices(images: Sequence[CameraImage], models: Collection[str], *, has_device_conflict: bool) -> str:
    """List the devices of `models`, with a caveat unless they are known to be different cameras.

    Serial numbers are counted and not shown, because they identify a camera's owner.

    Args:
        has_device_conflict: Whether some image occurs under two devices.
    """
    images_by_model = defaultdict(list)
    for image in images:
        if image.model in models:
            images_by_model[image.model].append(image)
    models_by_description = defaultdict(list)
    for model in sorted(images_by_model):
        models_by_description[_describe_model(images_by_model[model])].append(model)
    descriptions = [
        f"{_abbreviate_list(names, _MAX_LISTED_MODELS)} = {description}"
        for description, names in models_by_description.items()
    ]
    if len(descriptions) == 1:
        summary = f"devices per model: {next(iter(models_by_description))}"
    else:
        summary = f"devices: {_abbreviate_list(descriptions, _MAX_LISTED_MODELS, ' / ')}"
    is_uncertain = has_device_conflict or not all(map(_has_distinct_devices, images_by_model.values()))
    caveat = "the devices are not known to be different cameras, so splits may share devices" if is_uncertain else ""
    return join_notes(caveat, summary)


def _describe_model(images: list[CameraImage]) -> str:
    devices: dict[str, set[str]] = defaultdict(set)
    for image in images:
        devices[image.device_source].add(image.device)
    descriptions = []
    for source in sorted(devices, reverse=True):
        if source == "subdirectory":
            names = _abbreviate_list(sorted(devices[source]), _MAX_LISTED_DEVICES)
            descriptions.append(f"{len(devices[source])} by subdirectory ({names})")
        elif source:
            descriptions.append(f"{len(devices[source])} by {source}")
        elif ignored_names := sorted(
            {image.subdirectory for image in images if image.subdirectory and not image.device}
        ):
            descriptions.append(f"1 assumed (not devices: {_abbreviate_list(ignored_names, _MAX_LISTED_DEVICES)})")
        else:
            descriptions.append("1 assumed")
    return " and ".join(descriptions)


def _has_distinct_devices(images: list[CameraImage]) -> bool:
    """Images with and without a serial number, for example, may come from the same camera."""
    devices = {image.device for image in images}
    sources = {image.device_source for image in images}
    if len(devices) == 1:
        return True
    if sources == {"subdirectory"}:
        return all(map(_DEVICE_NAME.fullmatch, devices))
    return len(sources) == 1


def _abbreviate_list(names: list[str], max_count: int, separator: str = ", ") -> str:
    remainder = f" and {format_count(len(names) - max_count, 'other')}" if len(names) > max_count else ""
    return separator.join(names[:max_count]) + remainder
