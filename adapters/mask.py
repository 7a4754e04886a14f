"""A contrast plane's labels, drawn on the frame's pixels: 1 benign, 2 malignant, 0 unlabelled."""

from functools import reduce
from pathlib import Path

import numpy as np
from PIL import Image

from sonograde.adapters.files.clip import BadFrame
from sonograde.adapters.files.formats import read_clip
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES

BENIGN, MALIGNANT = 1, 2


def read_mask(path: Path) -> Array:
    """(rows, columns) uint8, from PNG or NRRD. A NRRD of many frames may be drawn on any of them."""
    labels = _nrrd_labels(path) if path.suffix.lower() in (".nrrd", ".nhdr") else _png_labels(path)
    if labels.ndim == 3:
        colours = labels[..., : 3 if labels.shape[2] > 2 else 1]
        if (colours != colours[..., :1]).any():
            raise InputError(
                f"{path} is in colour. Save it as grey levels: 1 benign, 2 malignant, 0 elsewhere."
            )
        labels = colours[..., 0]
    if (strange := labels[~np.isin(labels, (0, BENIGN, MALIGNANT))]).size:
        raise InputError(f"{path} holds the value {strange.max()}. Use 1 benign, 2 malignant, 0 elsewhere.")
    if not labels.any():
        raise InputError(f"{path} labels no pixel. Draw 1 on benign and 2 on malignant regions.")
    return labels.astype(np.uint8)


def _png_labels(path: Path) -> Array:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            if picture.width * picture.height > MAX_FRAME_BYTES:
                raise ValueError("it is larger than any frame")
            return np.asarray(picture)  # of a palette, the indices
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the mask {path} ({error}). It must be PNG or NRRD.") from error


def _nrrd_labels(path: Path) -> Array:
    def whole(frame: Array | BadFrame) -> Array:
        if isinstance(frame, BadFrame):
            raise InputError(f"Cannot read the mask {path}: {frame.detail}.")
        return frame

    return reduce(np.maximum, map(whole, read_clip(path).frames()))
