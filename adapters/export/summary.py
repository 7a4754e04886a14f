"""A run's findings in a few lines for the terminal."""

from collections.abc import Iterator

import numpy as np

from sonograde.adapters.export.findings import RunFindings
from sonograde.streamer.findings import uncored
from sonograde.streamer.results import Findings, Health, PlacedTarget, Reading, with_reason


def summary(analysis: RunFindings) -> str:
    """Return the frame counts, each core's and target's readings, and the names of the maps."""
    return "\n".join(map(printable, _lines(analysis)))


def printable(text: str) -> str:
    """Escape control characters, since names come from files and must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _lines(analysis: RunFindings) -> Iterator[str]:
    if analysis.health:
        yield from _frame_counts(analysis.health)
    for findings in analysis.cases.values():
        yield from _case(findings)
    if not any(findings.targets or findings.cores for findings in analysis.cases.values()):
        yield "No targets. Add one with --target NAME=X,Y."
    yield from (region.summary() for region in analysis.regions.values())
    known = [name for name, each in analysis.maps.items() if np.isfinite(each.pixels).any()]
    yield f"Maps: {', '.join(sorted(known)) or 'none'}"
    if analysis.health and any(stream.simulated for stream in analysis.health.streams.values()):
        yield "A model here was trained on simulated data. Its results say nothing about a patient."


def _case(findings: Findings) -> Iterator[str]:
    """Yield each core's readings, and then each target's that no core stands for."""
    for core in findings.cores:
        yield f"Core {core.number}, on {_place(core.target)}"
        yield _line(core.hold) if core.hold else f"  RF: {with_reason(core.status, core.reason)}"
        yield from map(_line, (core.others or {}).values())
    without_core = uncored(findings)
    for found in findings.targets:
        unsampled = found in without_core
        lines = [_line(found.grade)] if found.grade and unsampled else []
        for reading in found.perfusions:
            which = f", bolus {reading.bolus.number}" if reading.bolus and len(found.perfusions) > 1 else ""
            lines.append(_line(reading, which))
        if unsampled:
            lines += map(_line, (found.others or {}).values())
        if lines or unsampled:
            yield from (f"Target {_place(found.target)}", *lines)


def _line(reading: Reading, which: str = "") -> str:
    return f"  {reading.title}{which}: {reading.summary()}"


def _place(target: PlacedTarget) -> str:
    if target.position_mm is None:
        return target.name
    return f"{target.name} at ({', '.join(f'{mm:.1f}' for mm in target.position_mm)}) mm"


def _frame_counts(health: Health) -> Iterator[str]:
    for kind, stream in health.streams.items():
        if not (device := health.devices.get(stream.device)):
            yield f"[{kind}] no frames"
            continue
        dropped = "".join(f", {count} dropped as {reason}" for reason, count in device.dropped.items())
        model = f"model {stream.model}" if stream.model else "no model"
        yield f"[{kind}] {device.used} of {device.received} frames used{dropped}; {model}"
        if stream.status not in ("ok", "no_signal"):  # a stream that has merely ended is no news
            yield f"  At the end: {with_reason(stream.status, stream.reason)}"
