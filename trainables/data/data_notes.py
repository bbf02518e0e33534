"""The texts in `DataRef.note` that several methods share."""

from .reader_versions import RELEASE_0_2_READER


def join_notes(*notes: str) -> str:
    """Join the non-empty `notes` with semicolons."""
    return "; ".join(note for note in notes if note)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def describe_duplicates(duplicate_count: int, reader_version: int) -> str:
    """Return the note on duplicates, which only `RELEASE_0_2_READER` leaves in the splits; empty if there are none."""
    if not duplicate_count:
        return ""
    duplicates = format_count(duplicate_count, "duplicate image")
    if reader_version == RELEASE_0_2_READER:
        return f"{duplicates} not dropped, so splits may overlap"
    return f"{duplicates} dropped"


def describe_test_exclusions(excluded_count: int, total_count: int) -> str:
    """Return the note on test images that also occur in another split; empty if there are none."""
    if not excluded_count:
        return ""
    return f"{excluded_count:,} of {total_count:,} test images excluded for overlap with training or validation"
