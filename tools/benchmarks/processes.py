"""Runs a `sonograde` command, and measures it together with the worker processes that it starts."""

import contextlib
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from sonograde.models.errors import InputError
from sonograde.tools.harness.local_service import SONOGRADE

_POLL_S = 0.05


@dataclass(frozen=True)
class CommandCost:
    """What one run of a command cost, in all its processes."""

    cpu_s: float
    peak_bytes: int
    """The greatest sum of resident memory. A library that the processes share counts in each of them."""
    longest_silence_s: float
    """The longest time for which it printed nothing."""


def command_cost(*words: object, folder: Path) -> CommandCost:
    """Run `sonograde` with these arguments in `folder`, and look at its processes every 50 ms."""
    command = [*SONOGRADE, *map(str, words)]
    cpu_s: dict[int, float] = {}
    peak_bytes, printed, printed_at, silence_s = 0, 0, time.monotonic(), 0.0
    with tempfile.TemporaryFile() as output:
        parent = psutil.Popen(command, cwd=folder, stdout=output, stderr=output)
        while parent.poll() is None:
            resident = 0
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (parent, *parent.children(recursive=True)):
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
                    resident += process.memory_info().rss
            peak_bytes, silence_s = max(peak_bytes, resident), max(silence_s, time.monotonic() - printed_at)
            if output.tell() > printed:
                printed, printed_at = output.tell(), time.monotonic()
            time.sleep(_POLL_S)
        if parent.returncode:
            output.seek(0)
            raise InputError(
                f"`sonograde {words[0]}` failed. {output.read().decode(errors='replace')}".strip()
            )
    return CommandCost(sum(cpu_s.values()), peak_bytes, silence_s)
