"""Files that declare more than they may, and files damaged at random."""

import gzip
import io
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy
from pydicom import uid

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


HOSTILE = {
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


@pytest.mark.parametrize("suffix", [".npz", ".mha", ".nrrd", ".dcm", ".nii", ".mat", ".rf", ".raw"])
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
