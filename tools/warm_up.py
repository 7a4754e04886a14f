"""Gets a site's kernels ready before its ports open, and after an install compiles them on two cores.

numba compiles one function at a time in a process. So while the service compiles its first stream's kernels,
a second process compiles the others' into numba's cache, from which the service then loads them. That process
runs this module, with the site file and the streams' names as its arguments.
"""

import subprocess
import sys
from pathlib import Path

from numba.core import event

from sonograde.adapters.site import load_site, read_models
from sonograde.streamer.engine import Engine


def warm_up(engine: Engine, site_file: Path) -> None:
    """Compile or load every kernel of the engine that was made from this site file."""
    first, *others = engine.streams
    second = _SecondCompiler(site_file, others)
    try:
        with event.install_listener("numba:compile", second):
            engine.warm([first])
        if second.process:
            second.process.wait()
    finally:
        if second.process:
            second.process.kill()
    engine.warm(others)


class _SecondCompiler(event.Listener):  # type: ignore[misc]
    """Starts the second process when numba first finds that a kernel is not in its cache."""

    def __init__(self, site_file: Path, streams: list[str]) -> None:
        self._site_file, self._streams = site_file, streams
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: event.Event) -> None:
        if self._streams and not self.process:
            # It says nothing: whatever it fails at, the service then meets and reports itself.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._site_file, *self._streams],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def on_end(self, _: event.Event) -> None:
        pass


if __name__ == "__main__":
    site = load_site(Path(sys.argv[1]))
    Engine(site, read_models(site)).warm(sys.argv[2:])
