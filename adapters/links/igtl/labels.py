"""How a target looks in a viewer that knows nothing of us: a label of 63 bytes and one of two colours."""

from sonograde.adapters.links.igtl.content import LABEL_BYTES, Marker
from sonograde.adapters.links.igtl.framing import cut_text
from sonograde.streamer.events import Point
from sonograde.streamer.results import Grade, Perfusion

# Slicer keeps one colour for the group `Unselected` and one for all the rest.
_CANCER = ("Selected", (255, 96, 0, 255))
_OTHERWISE = ("Unselected", (140, 200, 255, 255))
_SIMULATED = " [simulated]"


def marker_for(name: str, position_mm: Point, grade: Grade | None, perfusion: Perfusion | None) -> Marker:
    """The verdict and its warnings always fit. Further findings give way first, and then the name."""
    graded = grade if grade and grade.status == "ok" and grade.grade else None
    scored = perfusion if perfusion and perfusion.status == "ok" and perfusion.score is not None else None
    findings = [*_rf_findings(grade, graded), *_contrast_findings(perfusion, scored, alone=grade is None)]
    warning = _SIMULATED if any(shown and shown.simulated for shown in (graded, scored)) else ""
    while True:
        verdict = (": " if findings else "") + ", ".join(findings) + warning
        room = LABEL_BYTES - len(verdict)
        if cut_text(name, max(room, 0)) == name:
            break
        if len(findings) <= 1:
            name = cut_text(name, room - 1) + "~"
            break
        findings.pop()
    cancer = graded is not None and graded.grade != "benign"
    return Marker(name + verdict, position_mm, *(_CANCER if cancer else _OTHERWISE))


def _rf_findings(grade: Grade | None, graded: Grade | None) -> list[str]:
    if graded is None:
        return [grade.status] if grade else []
    counts = graded.counts or {}
    verdict = f"{graded.grade} ({counts.get('G3', 0) + counts.get('G4', 0)}/{sum(counts.values())})"
    if graded.flags:
        verdict += " after " + "+".join(flag.removeprefix("after_") for flag in graded.flags)
    findings = [verdict]
    if graded.pre_core:
        findings.append(f"was {graded.pre_core.grade}")
    if graded.combined_grade not in (None, graded.grade):
        findings.append(f"with MRI {graded.combined_grade}")
    return findings


def _contrast_findings(perfusion: Perfusion | None, scored: Perfusion | None, alone: bool) -> list[str]:
    if scored:
        return [f"contrast {scored.score:.2f}" + ("" if scored.final else " provisional")]
    return [perfusion.status] if perfusion and alone else []
