"""Reads surfaces from STL files, and makes them from NRRD and NIfTI segmentations.

Each reader returns its surfaces in RAS, by name. A file that names none has one under "" or, with several
labels, one under each label's value.
"""

import io
import math
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sonograde.adapters.anatomy.axes import Axes, to_ras
from sonograde.models.anatomy import Surface, surface_of_mask
from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_TARGETS, MAX_TRIANGLES
from sonograde.streamer.transforms import is_affine

MAX_UNPACKED_BYTES = 512 << 20
"""The most that a segmentation may decompress to."""
_MM_PER_UNIT = {"unknown": 1.0, "mm": 1.0, "meter": 1000.0, "micron": 0.001}

NamedSurfaces = list[tuple[str, Surface]]


def read_stl(name: str, data: bytes, axes: Axes | None, as_one: bool) -> NamedSurfaces:
    """Read a binary or text STL file. 3D Slicer states its axes in the header, as `SPACE=LPS`."""
    from trimesh.exchange.stl import load_stl

    stated = re.search(rb"SPACE=(LPS|RAS)", data[:256])
    loaded = load_stl(io.BytesIO(data))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = [np.asarray(solid["vertices"], float)[solid["faces"]].reshape(-1, 3) for solid in solids]
    if not corners:
        raise InputError(f"{name} holds no triangles, or is cut short. Export it again as STL.")
    _check_size(name, sum(map(len, corners)) // 3)
    # STL repeats a vertex for each of its triangles. Adding 0 makes -0 and 0 the same.
    vertices, triangles = np.unique(np.concatenate(corners) + 0.0, axis=0, return_inverse=True)
    matrix = to_ras(name, stated and stated[1].decode(), axes)
    with np.errstate(invalid="ignore"):  # a coordinate that is no number is refused with the other faults
        return [("", Surface(vertices, triangles.reshape(-1, 3)).transformed(matrix))]


def read_nrrd(name: str, data: bytes, axes: Axes | None, as_one: bool) -> NamedSurfaces:
    """Read a label map, or one of 3D Slicer's `.seg.nrrd` files with its names and its layers."""
    import nrrd

    file = io.BytesIO(data)
    header = nrrd.read_header(file)
    if "data file" in header or "datafile" in header or header["encoding"] not in ("raw", "gzip", "gz"):
        raise InputError(f"{name} must hold its own voxels, raw or with gzip. Save it again as one .nrrd.")
    if "space directions" not in header or "space origin" not in header:
        raise InputError(f"{name} does not say where its voxels lie. Save it with its position.")
    if set(header.get("space units", ["mm"])) != {"mm"}:
        raise InputError(f"{name} is not in millimetres. Save it in millimetres.")
    directions = np.array(
        [np.full(3, np.nan) if each is None else each for each in header["space directions"]]
    )
    spatial = np.isfinite(directions).all(axis=1)
    if directions[spatial].shape != (3, 3) or len(spatial) > 4:
        raise InputError(f"{name} is not a 3-D segmentation.")
    index_to_file = np.eye(4)
    index_to_file[:3, :3], index_to_file[:3, 3] = directions[spatial].T, header["space origin"]
    space = header.get("space", "")
    is_anatomical = space.count("-") == 2 and not space.startswith(("scanner", "3D"))
    stated = (
        "".join(word[0] for word in space.split("-")) if is_anatomical else space if len(space) == 3 else None
    )
    matrix = to_ras(name, stated, axes) @ index_to_file
    if header["encoding"] != "raw":
        _unpacked(name, data[file.tell() :])  # pynrrd sets no limit of its own
    voxels = nrrd.read_data(header, file)
    layers = voxels[None] if spatial.all() else np.moveaxis(voxels, int(spatial.argmin()), 0)
    return _surfaces(name, layers, _segments(header), matrix, as_one)


def read_nifti(name: str, data: bytes, axes: Axes | None, as_one: bool) -> NamedSurfaces:
    """Read a label map. NIfTI's own axes are always RAS."""
    import nibabel

    data = _unpacked(name, data) if data.startswith(b"\x1f\x8b") else data
    is_version_2 = data[4:7] == b"n+2"
    image = (nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image).from_bytes(data)
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise InputError(f"{name} does not say where its voxels lie. Save it with its position.")
    if len(image.shape) < 3 or math.prod(image.shape[3:]) > 1:
        raise InputError(f"{name} is not a 3-D segmentation.")
    if math.prod(image.shape) > len(data):
        raise InputError(f"{name} is cut short. Copy it again.")
    scale = _MM_PER_UNIT[image.header.get_xyzt_units()[0]]
    voxels = np.asanyarray(image.dataobj).reshape(1, *image.shape[:3])
    return _surfaces(name, voxels, {}, np.diag([scale, scale, scale, 1]) @ image.affine, as_one)


def _unpacked(name: str, packed: bytes) -> bytes:
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    data = unpacker.decompress(packed, MAX_UNPACKED_BYTES + 1)
    if len(data) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB. Crop it to the prostate.")
    if not unpacker.eof:
        raise InputError(f"{name} is cut short. Copy it again.")
    return data


def _segments(header: Mapping[str, Any]) -> dict[tuple[int, int], str]:
    """Return the names that 3D Slicer gave its segments, by layer and label.

    Before version 4.11 it wrote neither, and each segment had label 1 in a layer of its own.
    """
    numbers = [int(found[1]) for key in header if (found := re.fullmatch(r"Segment(\d+)_Name", key))]
    return {
        (
            int(header.get(f"Segment{number}_Layer", number)),
            int(header.get(f"Segment{number}_LabelValue", 1)),
        ): header[f"Segment{number}_Name"]
        for number in numbers
    }


def _surfaces(
    name: str, layers: Array, names: Mapping[tuple[int, int], str], index_to_world: Floats, as_one: bool
) -> NamedSurfaces:
    """Make a surface of each label in each layer or, with `as_one`, one of all the labels together."""
    if not is_affine(index_to_world):
        raise InputError(f"{name} has a position or a spacing that is not a usable number.")
    labelled = (layers != 0).any(axis=0)
    if not labelled.any():
        raise InputError(f"{name} has no labelled voxel.")
    box, index_to_world = _cropped(labelled, index_to_world)
    layers = layers[:, *box]
    labels = [(number, each) for number, layer in enumerate(layers) for each in np.unique(layer) if each]
    if len(labels) > MAX_TARGETS + 1 or not all(float(label).is_integer() for _, label in labels):
        raise InputError(
            f"{name} is an image, or has too many labels. Give a segmentation with up to {MAX_TARGETS}."
        )
    if as_one:
        return [("", _surface(name, labelled[box], index_to_world))]
    return [
        (
            names.get((number, int(label)), "" if len(labels) == 1 else str(int(label))),
            _surface(name, layers[number] == label, index_to_world),
        )
        for number, label in labels
    ]


def _cropped(mask: Bools, index_to_world: Floats) -> tuple[tuple[slice, ...], Floats]:
    """Return the box around a mask's true voxels, and the matrix of that box."""
    filled = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    shift = np.eye(4)
    shift[:3, 3] = [each[0] for each in filled]
    return tuple(slice(each[0], each[-1] + 1) for each in filled), index_to_world @ shift


def _surface(name: str, mask: Bools, index_to_world: Floats) -> Surface:
    box, index_to_world = _cropped(mask, index_to_world)
    padded = np.pad(mask[box], 1)
    _check_size(name, 2 * sum(int(np.count_nonzero(np.diff(padded, axis=axis))) for axis in range(3)))
    return surface_of_mask(mask[box], index_to_world)


def _check_size(name: str, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise InputError(
            f"{name} gives a surface of {triangles:,} triangles, over the limit of {MAX_TRIANGLES:,}. "
            "Decimate it, or save it with larger voxels."
        )
