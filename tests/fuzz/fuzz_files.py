"""Fuzzes one format's reader. Not part of the test suite; it needs `pip install atheris`.

    PYTHONPATH=tests python tests/fuzz/fuzz_files.py FORMAT FOLDER -max_total_time=600

A finding is any error but an InputError, any RuntimeWarning, a large allocation or a slow answer.
"""

import logging
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sonograde"]):
    from sonograde.adapters.files import (
        clarius,
        dicom,
        hdf5,
        lzop,
        matlab,
        metaimage,
        nifti,
        npz,
        nrrd,
        pictures,
        tiff,
        ultrasonix,
    )
    from sonograde.adapters.files.contents import describe_clip
    from sonograde.adapters.files.source import open_source

import numpy as np

from sonograde.models.errors import InputError
from support import scanner_files

SUFFIXES = {
    clarius: ".raw",
    dicom: ".dcm",
    hdf5: ".h5",
    lzop: ".lzo",
    matlab: ".mat",
    metaimage: ".mha",
    nifti: ".nii",
    npz: ".npz",
    nrrd: ".nrrd",
    pictures: ".gif",
    tiff: ".tif",
    ultrasonix: ".rf",
}
TRACKED = {"pose": "ProbeToReference", "calibration": np.eye(4).ravel().tolist(), "frame_rate_hz": 20}
SITE = scanner_files.site(rf=TRACKED, dce=TRACKED | {"spacing_mm": 0.2, "origin_px": [0, 0], "trust": "file"})


def main(name, folder, *options):
    suffix = next(suffix for module, suffix in SUFFIXES.items() if module.__name__.endswith(f".{name}"))
    corpus, path = Path(folder) / name, Path(folder) / f"input{suffix}"
    corpus.mkdir(parents=True, exist_ok=True)
    scanner_files.write_examples(corpus, suffix)
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)

    def read(data):
        path.write_bytes(data)
        try:
            describe_clip(path)
            for _ in open_source(path, SITE).events():
                pass
        except InputError as error:
            if isinstance(error.__cause__, MemoryError | RuntimeWarning):
                raise

    limits = ["-timeout=20", "-rss_limit_mb=1024", f"-artifact_prefix={folder}/{name}-"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *options], read)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
