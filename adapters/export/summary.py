"""A run's findings in a few lines for the terminal."""

from collections.abc import Iterator

import numpy as np

from sonograde.adapters.export.findings import RunFindings
from sonograde.streamer.findings import uncored
from sonograde.streamer.results import Findings, Grade, Health, Perfusion, PlacedTarget

_HEADLINE_PARAMETERS = {"pt": " s", "mu": " s", "kappa": " /s", "r": "", "r2": ""}


def summary(analysis: RunFindings) -> str:
    return "\n".join(map(printable, _lines(analysis)))


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _lines(analysis: RunFindings) -> Iterator[str]:
    if analysis.health:
        yield from _accounts(analysis.health)
    for findings in analysis.cases.values():
        yield from _case(findings)
    if not any(findings.targets or findings.cores for findings in analysis.cases.values()):
        yield "No targets. Add one with --target NAME=X,Y."
    known = [name for name, each in analysis.maps.items() if np.isfinite(each.pixels).any()]
    yield f"Maps: {', '.join(sorted(known)) or 'none'}"
    if analysis.health and any(stream.simulated for stream in analysis.health.streams.values()):
        yield "A model here was trained on simulated data. Its results say nothing about a patient."


def _case(findings: Findings) -> Iterator[str]:
    for core in findings.cores:
        yield f"Core {core.number}, on {_place(core.target)}"
        yield f"  RF: {_grade(core.hold) if core.hold else _status(core.status, core.reason)}"
    without_core = uncored(findings)
    for found in findings.targets:
        lines = [f"  RF: {_grade(found.grade)}"] if found.grade and found in without_core else []
        for reading in found.perfusions:
            which = f", bolus {reading.bolus.number}" if reading.bolus and len(found.perfusions) > 1 else ""
            lines.append(f"  Contrast{which}: {_perfusion(reading)}")
        if lines or found in without_core:
            yield from (f"Target {_place(found.target)}", *lines)


def _place(target: PlacedTarget) -> str:
    if target.position_mm is None:
        return target.name
    return f"{target.name} at ({', '.join(f'{mm:.1f}' for mm in target.position_mm)}) mm"


def _accounts(health: Health) -> Iterator[str]:
    for kind, stream in health.streams.items():
        if not (device := health.devices.get(stream.device)):
            yield f"[{kind}] no frames"
            continue
        dropped = "".join(f", {count} dropped as {reason}" for reason, count in device.dropped.items())
        model = f"model {stream.model}" if stream.model else "no model"
        yield f"[{kind}] {device.used} of {device.received} frames used{dropped}; {model}"
        if stream.status not in ("ok", "no_signal"):  # a stream that has merely ended is no news
            yield f"  At the end: {_status(stream.status, stream.reason)}"


def _grade(grade: Grade) -> str:
    if grade.status != "ok":
        return _status(grade.status, grade.reason)
    notes = [f"score {grade.score:.2f}"]
    if grade.aggressive_score is not None:
        notes.append(f"aggressive {grade.aggressive_score:.2f}")
    notes.append(f"at {grade.time:.1f} s")
    if grade.combined_grade:
        notes.append(f"with MRI {grade.combined_grade}")
    return _status(", ".join([str(grade.grade), *notes, *(grade.flags or ())]), grade.reason)


def _perfusion(reading: Perfusion) -> str:
    values = {name: value for name, value in (reading.parameters or {}).items() if np.isfinite(value)}
    notes = [
        f"{name} {values[name]:.3g}{unit}" for name, unit in _HEADLINE_PARAMETERS.items() if name in values
    ]
    if reading.score is not None and reading.confidence is not None:
        notes = [f"score {reading.score:.2f}", f"confidence {reading.confidence:.2f}", *notes]
    if not notes:
        return _status(reading.status, reading.reason)
    return (
        ", ".join(["final" if reading.final else "provisional", *notes])
        + f"; {_status(reading.status, reading.reason)}"
    )


def _status(status: str, reason: str | None) -> str:
    return f"{status}. {reason}" if reason else status
