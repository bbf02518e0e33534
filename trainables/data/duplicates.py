"""Finding the images of one array that also occur in another."""

import numpy as np
from numpy.typing import NDArray


def find_duplicates(images: NDArray[np.uint8], reference_images: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask of the `images` whose pixels equal those of one of `reference_images`.

    Only images with equal checksums are compared byte by byte.
    """
    checksums = _compute_checksums(images)
    reference_checksums = _compute_checksums(reference_images)
    candidates = {image.tobytes() for image in reference_images[np.isin(reference_checksums, checksums)]}
    is_duplicate = np.isin(checksums, reference_checksums)
    is_duplicate[is_duplicate] = [image.tobytes() in candidates for image in images[is_duplicate]]
    return is_duplicate


def _compute_checksums(images: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """The size of an image must be a multiple of 8 bytes, as it is for every data set in the catalog."""
    words = np.ascontiguousarray(images).reshape(len(images), -1).view(np.uint64)
    weights = np.random.RandomState(0).randint(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
    return words @ weights
