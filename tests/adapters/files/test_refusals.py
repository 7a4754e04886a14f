"""Files that declare more than they may, long files, and files damaged at random."""

import gzip
import io
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from numpy.lib import format as npy
from pydicom import uid
from pydicom.encaps import encapsulate

from sonograde.adapters.files.contents import describe_clip
from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support import scanner_files as files

ZEROS = bytes(1 << 20)


def declared_npz(path, shape, fortran=False, name="frames"):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<i2", "fortran_order": fortran, "shape": shape})
    np.savez(path, **({} if name == "frames" else {"frames": files.echoes()}))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{name}.npy", header.getvalue() + ZEROS)


def declared_nifti(path, *sizes):
    data = bytearray(files.write_nifti(path.with_suffix(""), files.pictures()).read_bytes())
    struct.pack_into("<4h", data, 42, *sizes)
    path.write_bytes(gzip.compress(data))


def declared_mat5(path, *sizes):
    parts = struct.pack("<IIII II3i4x HH4s II", 6, 8, 9, 0, 5, 12, *sizes, 1, 2, b"rf", 2, np.prod(sizes))
    packed = zlib.compress(struct.pack("<II", 14, 1 << 31) + parts + ZEROS)
    path.write_bytes(b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(packed)) + packed)


def declared_mat73(path, **options):
    with h5py.File(files.write_mat73(path), "a") as file:
        if "link" in options:
            file["frames"] = options["link"]
        else:
            file.create_dataset("frames", dtype="u1", **options)


def endless_zlib(path):
    """Declares five small frames, and unpacks to 2 GiB."""
    packer = zlib.compressobj()
    start, block = (packer.compress(ZEROS) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    text = files.write_metaimage(path, files.echoes(), range(5), True).read_bytes().partition(b"LOCAL\n")[0]
    path.write_bytes(text + b"LOCAL\n" + start + block * 2048)


def dicom_with_a_long_element(path):
    data = files.write_dicom(path, files.pictures(), uid.ImplicitVRLittleEndian).read_bytes()
    path.write_bytes(data.replace(b"\x08\x00\x60\x00\x02\x00\x00\x00", b"\x08\x00\x60\x00\x00\x00\x00\xf0"))


def dicom_with_an_endless_palette(path):
    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"Segmented{colour}PaletteColorLookupTableData"] = np.array(
            [0, 1, 0, *[1, 65535, 9] * 9000], "<u2"
        ).tobytes()
    files.write_dicom(path, files.pictures(), **palette)


def patched(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new, 1))


def declared_npy(path, shape, fortran=False):
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": fortran, "shape": shape})


def wide_tiff(path):
    tifffile.imwrite(path, files.pictures()[0], compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(60000)


def mat5_with_endless_cells(path):
    """Declares a cell array of 20 million empty cells, which take 160 MB unpacked."""
    parts = struct.pack("<IIII IIii HH4s", 6, 8, 1, 0, 5, 8, 1, 20_000_000, 1, 1, b"c")
    packed = zlib.compress(
        struct.pack("<II", 14, (1 << 32) - 8) + parts + struct.pack("<II", 14, 0) * 200_000
    )
    path.write_bytes(b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(packed)) + packed)


def hdf5_that_holds_itself(path):
    with h5py.File(path, "w") as file:
        file["loop"] = file["/"]


def dicom_with_a_huge_lossless_frame(path):
    frame = files.ENCODERS[uid.JPEGLosslessSV1](files.pictures()[0])
    data = encapsulate([frame.replace(struct.pack(">HH", 12, 16), struct.pack(">HH", 60000, 60000), 1)] * 5)
    files.write_dicom(path, files.pictures(), uid.JPEGLosslessSV1, PixelData=data)


WIDE_CLARIUS = struct.pack("<5I", 0, 9, 2**30, 2**30, 2)
HOSTILE = {
    "wide.npy": (lambda path: declared_npy(path, (2, 10**5, 10**5)), "too large"),
    "strewn.npy": (lambda path: declared_npy(path, (10**4, 750, 1000), fortran=True), "4 GiB"),
    "short.npy": (lambda path: declared_npy(path, (4000, 750, 1000), fortran=True), "cut short"),
    "wide.tif": (wide_tiff, "too large"),
    "wide.gif": (
        lambda path: patched(files.write_gif(path, files.pictures()), b"\x10\0\x0c\0", b"\0\x24\0\x24"),
        "too large",
    ),
    "wide.b8": (
        lambda path: path.write_bytes(struct.pack("<19i", 4, 9, 2**30, 2**30, 8, *[0] * 14)),
        "too large",
    ),
    "wide.lzo": (lambda path: path.write_bytes(files.lzop(WIDE_CLARIUS)), "too large"),
    "block.lzo": (
        lambda path: path.write_bytes(files.lzop(b"")[:-4] + struct.pack(">II", 2**32 - 1, 9)),
        "too large",
    ),
    "wide.tar": (lambda path: files.write_tar(path, {"a_rf.raw": WIDE_CLARIUS}), "too large"),
    "strewn.seq.nrrd": (
        lambda path: patched(
            files.write_slicer_sequence(path, files.pictures(), range(5), False),
            b"5 16 12 1",
            b"9000 999 999 1",
        ),
        "4 GiB",
    ),
    "cells.mat": (mat5_with_endless_cells, "100,000"),
    "loop.h5": (hdf5_that_holds_itself, "no array"),
    "deflated.dcm": (
        lambda path: files.write_dicom(
            path, files.pictures(), uid.DeflatedExplicitVRLittleEndian, Rows=65535, Columns=65535
        ),
        "too large",
    ),
    "lossless.dcm": (dicom_with_a_huge_lossless_frame, "no usable frame"),
    "wide.npz": (lambda path: declared_npz(path, (1, 10**5, 10**5)), "too large"),
    "long.npz": (lambda path: declared_npz(path, (10**12, 8, 8)), "too large"),
    "short.npz": (lambda path: declared_npz(path, (10**5, 1000, 1000)), "cut short"),
    "strewn.npz": (lambda path: declared_npz(path, (10**4, 1000, 1000), fortran=True), "4 GiB"),
    "times.npz": (lambda path: declared_npz(path, (10**10,), name="times"), "`times`"),
    "wide.mha": (lambda path: files.write_metaimage(path, files.echoes(), DimSize="16000 16000 9"), "64 MiB"),
    "long.mha": (
        lambda path: files.write_metaimage(path, files.echoes(), DimSize="64 6 4000000000"),
        "too large",
    ),
    "short.mha": (
        lambda path: files.write_metaimage(path, files.echoes(), None, True, DimSize="4000 4000 9000"),
        "cut short",
    ),
    "endless.mha": (endless_zlib, "more data than its 5 frames"),
    "line.mha": (
        lambda path: path.write_bytes(b"ObjectType = " + b"x" * (3 << 20)),
        "header that is too large",
    ),
    "wide.nrrd": (
        lambda path: path.write_text("NRRD0004\ntype: short\nencoding: gzip\nsizes: 99999 99999 9\n\n"),
        "too large",
    ),
    "wide.rf": (
        lambda path: path.write_bytes(struct.pack("<19i", 16, 9, 2**30, 2**30, 16, *[0] * 14)),
        "too large",
    ),
    "long.raw": (lambda path: path.write_bytes(struct.pack("<5I", 0, 2**32 - 1, 256, 2048, 2)), "too large"),
    "wide.nii.gz": (lambda path: declared_nifti(path, 30000, 30000, 1, 30000), "too large"),
    "wide.mat": (lambda path: declared_mat5(path, 30000, 30000, 2), "too large"),
    "wide73.mat": (lambda path: declared_mat73(path, shape=(9, 10**5, 10**5), chunks=(1, 9, 9)), "too large"),
    "chunk73.mat": (
        lambda path: declared_mat73(path, shape=(3000, 999, 999), chunks=(3000, 999, 999)),
        "too large",
    ),
    "empty73.mat": (
        lambda path: declared_mat73(path, shape=(10**5, 999, 999), chunks=(1, 999, 999)),
        "too large",
    ),
    "lines.mha": (
        lambda path: path.write_bytes(b"ObjectType = Image" + b"\n" * (2 << 20)),
        "header that is too large",
    ),
    "link73.mat": (
        lambda path: declared_mat73(path, link=h5py.ExternalLink("wide73.mat", "frames")),
        "links to other",
    ),
    "outside73.mat": (
        lambda path: declared_mat73(path, shape=(2, 4, 4), external=str(path.with_name("wide.mha"))),
        "other files",
    ),
    "wide.dcm": (
        lambda path: files.write_dicom(path, files.pictures(), Rows=65535, Columns=65535),
        "too large",
    ),
    "long.dcm": (
        lambda path: files.write_dicom(
            path, files.pictures(), uid.JPEGBaseline8Bit, NumberOfFrames=2**31 - 1
        ),
        "too large",
    ),
    "element.dcm": (dicom_with_a_long_element, "too large"),
    "palette.dcm": (dicom_with_an_endless_palette, "palette"),
}

CAPPED = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
for path in sys.argv[1:]:
    try:
        print("read", sum(1 for _ in open_source(Path(path), None, "rf" if "mha" in path else None).events()))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
def test_each_file_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    for name, (write, _) in HOSTILE.items():
        write(tmp_path / name)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED, *HOSTILE]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    for (name, (_, cause)), line in zip(HOSTILE.items(), done.stdout.splitlines(), strict=True):
        assert line.startswith(name) and cause in line.removeprefix(name) and "MemoryError" not in line


@pytest.mark.parametrize(
    "suffix",
    [".npz", ".npy", ".mha", ".nrrd", ".dcm", ".nii", ".mat", ".h5", ".rf", ".raw", ".lzo", ".tif", ".gif"],
)
def test_a_damaged_file_is_read_or_refused_and_never_names_the_patient(tmp_path, suffix, caplog, recwarn):
    rng, said, refused = np.random.default_rng(0), [], 0
    for path in files.write_examples(tmp_path, suffix):
        whole = np.frombuffer(path.read_bytes(), np.uint8)
        for trial in range(40):
            damaged = whole[: rng.integers(whole.size)] if trial % 4 == 1 else whole.copy()
            if trial % 4 > 1:
                damaged[rng.integers(whole.size, size=3)] = rng.integers(256, size=3)
            path.write_bytes(damaged.tobytes())
            try:
                said.append(describe_clip(path))
                said += open_source(path, calibrated=False).events()
            except InputError as error:
                said.append(str(error))
                refused += 1
    assert refused >= 10 and len(said) > refused
    assert "Quentin" not in f"{said}{caplog.text}{[str(each.message) for each in recwarn]}"


LONG = {
    "a.npz": lambda path, cine: np.savez(path, frames=cine),
    "packed.npz": lambda path, cine: np.savez_compressed(path, frames=cine),
    "a.npy": np.save,
    "a.h5": lambda path, cine: files.write_hdf5(path, cine=cine),
    "a.mat": lambda path, cine: scipy.io.savemat(
        path, {"data": {"cine": cine.transpose(1, 2, 0)}}, do_compression=True
    ),
    "a.tif": tifffile.imwrite,
    "a.seq.nrrd": lambda path, cine: files.write_slicer_sequence(
        path, cine, np.arange(len(cine)) / 25, mm=0.2
    ),
    "a.dcm": lambda path, cine: files.write_dicom(path, cine, uid.DeflatedExplicitVRLittleEndian),
    "a.lzo": lambda path, cine: path.write_bytes(
        files.lzop(
            files.write_clarius(path, cine.view("i2"), np.arange(len(cine)) / 25).read_bytes(), 1 << 18
        )
    ),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_file_is_never_loaded_whole(tmp_path, name):
    cine = np.zeros((200, 360, 480), np.uint8)
    LONG[name](tmp_path / name, cine)
    site = None if name == "a.lzo" else files.site(dce={"spacing_mm": 0.2, "frame_rate_hz": 25})
    source = open_source(tmp_path / name, site)
    tracemalloc.start()
    count = sum(1 for _ in source.events())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(cine) and peak < cine.nbytes / 4
