"""Fuzzes the recording reader, and the report's pass over what it reads. Not part of CI.

    pip install atheris
    python tests/fuzz/fuzz_recordings.py CORPUS -max_total_time=600

Checksums always pass here, or hardly any change would get past them.
"""

import logging
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import atheris

with atheris.instrument_imports(
    include=["sonograde.adapters.recording", "sonograde.tools.reports.procedure_contents"]
):
    from sonograde.adapters.recording import chunks
    from sonograde.adapters.recording.reader import Recording
    from sonograde.tools.reports.procedure_contents import ProcedureContents

from sonograde.models.errors import InputError

chunks.crc32 = SimpleNamespace(iso_hdlc=lambda data: ANY)


def read(data):
    path.write_bytes(data)
    try:
        recording = Recording(path)
        assert recording.frame_count >= 0
        ProcedureContents(recording)
    except InputError:
        return
    assert all(map(str, recording.losses))


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fuzzed.mcap"
        atheris.Setup(sys.argv, read)
        atheris.Fuzz()
