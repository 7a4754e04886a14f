"""Measures `sonograde analyze` on long contrast cines, as a whole process with its start-up."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from numpy.lib import format as npy
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from sonograde.models.arrays import Array
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_cohort import plan_patient, site_file
from sonograde.tools.simulator.dce_scanner import DceScanner

_RATE_HZ = 25
# The command, reporting its own CPU time as it ends.
_ANALYZE = (
    "import atexit, sys, time; atexit.register(lambda: print(time.process_time()));"
    "from sonograde.tools.cli import main; main()"
)


@dataclass(frozen=True)
class _ProcessCost:
    cpu_s: float
    wall_s: float
    peak_mb: float


def run(quick: bool) -> Iterator[Measurement]:
    """A quick run has a fifth of the frames. Start-up then weighs more, so it has no speed targets."""
    share = 5 if quick else 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scanner, count = DceScanner(640, 480, _RATE_HZ), 3000 // share
        cost = _analyze(_write_npz(folder / "cine.npz", scanner, count), scanner)
        yield _speed(f"analyze, {count} × 480 × 640 npz cine", count, cost, None if quick else 100)

        scanner, count = DceScanner(1024, 768, _RATE_HZ, tint=True), 1300 // share
        cost = _analyze(_write_dicom(folder / "cine.dcm", scanner, count), scanner)
        work = f"analyze, {count} × 768 × 1024 colour JPEG cine"
        yield _speed(work, count, cost, None if quick else 22)
        yield Measurement(f"{work}: peak memory", cost.peak_mb, "MB", at_most=1000)


def _speed(work: str, count: int, cost: _ProcessCost, at_least: float | None) -> Measurement:
    seconds = count / _RATE_HZ
    detail = f"{seconds:.0f} s at {_RATE_HZ} Hz in {cost.cpu_s:.2f} s of CPU, {cost.wall_s:.2f} s in all"
    return Measurement(work, seconds / cost.cpu_s, "times real time", at_least=at_least, detail=detail)


def _analyze(cine: Path, scanner: DceScanner) -> _ProcessCost:
    """Return the cost of the faster of two runs, since the first may compile the kernels."""
    site = cine.with_name("site.toml")
    site.write_text(f'{site_file(scanner)}model = "phantom:"\n', encoding="utf-8")
    command = [
        sys.executable,
        "-c",
        _ANALYZE,
        "analyze",
        str(cine),
        "--site",
        str(site),
        "--target",
        "a=0,20",
    ]
    return min((_measure(command) for _ in range(2)), key=lambda cost: cost.cpu_s)


def _measure(command: list[str]) -> _ProcessCost:
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        said = process.stdout.read()
    if process.returncode:
        raise RuntimeError(f"analyze failed: {said.decode(errors='replace')}")
    return _ProcessCost(float(said.split()[-1]), time.perf_counter() - start, peak / 1e6)


def _frames(scanner: DceScanner, count: int) -> Iterator[Array]:
    bolus = Bolus(plan_patient(seed=1, person=0), scanner)
    return (bolus.frame(number / _RATE_HZ) for number in range(count))


def _write_npz(path: Path, scanner: DceScanner, count: int) -> Path:
    """Write the file that `np.savez` would, without holding the cine in memory."""
    np.savez(path, times=np.arange(count) / _RATE_HZ)
    with zipfile.ZipFile(path, "a") as archive, archive.open("frames.npy", "w", force_zip64=True) as file:
        shape = (count, scanner.rows, scanner.columns)
        npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for frame in _frames(scanner, count):
            file.write(frame.tobytes())
    return path


def _write_dicom(path: Path, scanner: DceScanner, count: int) -> Path:
    cine = Dataset()
    cine.file_meta = FileMetaDataset()
    cine.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    cine.SOPClassUID, cine.SOPInstanceUID = uid.UltrasoundMultiFrameImageStorage, uid.generate_uid()
    cine.NumberOfFrames, cine.Rows, cine.Columns = count, scanner.rows, scanner.columns
    cine.SamplesPerPixel, cine.PhotometricInterpretation = 3, "YBR_FULL_422"
    cine.BitsAllocated, cine.FrameTime = 8, 1000 / _RATE_HZ
    cine.PixelData = encapsulate([_jpeg(frame) for frame in _frames(scanner, count)])
    cine.save_as(path, enforce_file_format=True)
    return path


def _jpeg(frame: Array) -> bytes:
    data = io.BytesIO()
    Image.fromarray(frame).save(data, "JPEG", quality=90, subsampling="4:2:2")
    return data.getvalue()
