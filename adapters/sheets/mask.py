"""Reads the mask of a contrast plane, drawn on the frame's pixels: 1 benign, 2 malignant, 0 unlabelled."""

import re
from functools import reduce
from pathlib import Path

import numpy as np
from PIL import Image

from sonograde.adapters.files.clip import BadFrame
from sonograde.adapters.files.formats import read_clip
from sonograde.adapters.files.nrrd import read_header
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES

BENIGN, MALIGNANT = 1, 2
_NRRD = (".nrrd", ".nhdr")
_SEGMENT_NAMES = {
    BENIGN: re.compile(r"benign|normal|healthy|negative|(no|non|not)[ _-]?(cancer|malign|tumo)"),
    MALIGNANT: re.compile(
        r"(?!.*(free|negative))(prostate[ _])?(malign|cancer|carcinoma|tumo|pca\b|gleason|[3-5] ?\+ ?[3-5])"
    ),
}


def read_mask(path: Path) -> Array:
    """Read (rows, columns) uint8 labels from PNG, NRRD or NIfTI. Of many frames, any may be drawn on."""
    labels = read_labels(path)
    if path.suffix.lower() in _NRRD:
        _check_segments(path)
    if (unknown := labels[~np.isin(labels, (0, BENIGN, MALIGNANT))]).size:
        raise InputError(f"{path} holds the value {unknown.max()}. Use 1 benign, 2 malignant, 0 elsewhere.")
    if not labels.any():
        raise InputError(f"{path} labels no pixel. Draw 1 on benign and 2 on malignant regions.")
    return labels.astype(np.uint8)


def read_labels(path: Path) -> Array:
    """Read the (rows, columns) values of a mask, whatever they stand for."""
    labels = (
        _volume_labels(path) if path.name.lower().endswith((*_NRRD, ".nii", ".nii.gz")) else _png_labels(path)
    )
    if labels.ndim == 3:
        if labels.shape[2] in (2, 4):  # An eraser clears only the alpha channel.
            labels = labels[..., :-1] * (labels[..., -1:] > 0)
        if (labels != labels[..., :1]).any():
            raise InputError(
                f"{path} is in colour. Save it as grey levels: 1 benign, 2 malignant, 0 elsewhere."
            )
        labels = labels[..., 0]
    return labels


def _png_labels(path: Path) -> Array:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            if picture.width * picture.height > MAX_FRAME_BYTES:
                raise ValueError("it is larger than any frame")
            if picture.mode == "P":
                # If the palette holds the grey levels 0 to 2, they are the labels, and their indices are
                # arbitrary. If it holds colours, the indices are the labels.
                shown = np.asarray(picture.convert("RGBA"))
                if 0 < (shown[..., :3] * (shown[..., 3:] > 0)).max() <= MALIGNANT:
                    return shown
            return np.asarray(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the mask {path} ({error}). It must be PNG, NRRD or NIfTI.") from error


def _volume_labels(path: Path) -> Array:
    def whole(frame: Array | BadFrame) -> Array:
        if isinstance(frame, BadFrame):
            raise InputError(f"Cannot read the mask {path}: {frame.detail}.")
        return frame

    return reduce(np.maximum, map(whole, read_clip(path).frames()))


def _check_segments(path: Path) -> None:
    """Refuse a Slicer segmentation in which a segment's name contradicts its label value.

    Slicer numbers segments in the order in which they were added, whatever they are called.
    """
    fields, _ = read_header(path)
    for key, name in fields.items():
        value = fields.get(key.removesuffix("_Name") + "_LabelValue") if key.endswith("_Name") else None
        for label, pattern in _SEGMENT_NAMES.items():
            if value not in (None, str(label)) and pattern.match(name.casefold()):
                raise InputError(
                    f"{path} has a segment whose name calls for the value {label}, and it has another. "
                    "Add the benign segment first and the malignant one second, even if one stays empty."
                )
