"""The real service with a clock that can be put forward, so that a night takes a minute.

`python -m sonograde.tools.harness.soak.skipping_clock FILE serve ...` runs the command with the number in
FILE added to `time.perf_counter`, which is the clock of every arrival and time-out.
"""

import mmap
import struct
import sys
import time
from pathlib import Path

from sonograde.tools.cli import main
from sonograde.tools.harness.local_service import LocalService

_SECONDS = struct.Struct("d")


class SkippingService(LocalService):
    """A `LocalService` whose clock can be put forward."""

    def __init__(self, folder: Path, site: str, console_port: int | None = None) -> None:
        super().__init__(folder, site, console_port)
        self._file, self._skipped_s = folder / "skipped", 0.0
        self._file.write_bytes(_SECONDS.pack(0))
        self.program = (sys.executable, "-P", "-m", __name__, str(self._file))

    def skip(self, seconds: float) -> None:
        """Put the clock forward. A frame that is waiting for the engine is then dropped as late."""
        self._skipped_s += seconds
        with self._file.open("r+b") as file, mmap.mmap(file.fileno(), 0) as shared:
            shared[:] = _SECONDS.pack(self._skipped_s)


if __name__ == "__main__":
    with Path(sys.argv.pop(1)).open("rb") as file:
        skipped, real_clock = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), time.perf_counter
    time.perf_counter = lambda: real_clock() + _SECONDS.unpack(skipped)[0]
    main()
