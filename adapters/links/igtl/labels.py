"""How a target looks in a viewer such as 3D Slicer: a label of 63 bytes, and one of two colours."""

from collections.abc import Iterable, Sequence

from sonograde.adapters.links.igtl.content import LABEL_BYTES, Marker
from sonograde.adapters.links.igtl.framing import cut_text
from sonograde.streamer.results import Point, Reading, Suggestions

# Slicer keeps one colour for the group `Unselected` and one for all the rest.
_CANCER = ("Selected", (255, 96, 0, 255))
_OTHERWISE = ("Unselected", (140, 200, 255, 255))
_SIMULATED = " [simulated]"


def suggested_markers(results: Iterable[Suggestions]) -> tuple[Marker, ...]:
    """Label each suggestion with its method, rank and score, and with the target that it is tied to."""
    markers = []
    for result in results:
        for rank, each in enumerate(result.suggestions, 1):
            label = f"{result.method.upper()} {rank}: {each.score:.2f}, {each.area_mm2:.0f} mm2"
            label += (_SIMULATED if result.simulated else "") + (f" at {each.target}" if each.target else "")
            markers.append(Marker(label, each.position_mm, *(_OTHERWISE if each.target else _CANCER)))
    return tuple(markers)


def marker_for(name: str, position_mm: Point, readings: Sequence[Reading]) -> Marker:
    """Label a target with the first method's result or status, and then the other methods' results.

    The first phrase and the warning always fit. Further phrases are dropped first, and then the name is cut.
    """
    labels = [reading.label() for reading in readings]
    simulated = any(reading.simulated and label for reading, label in zip(readings, labels, strict=True))
    phrases = [phrase for label in labels for phrase in label]
    if readings and not labels[0]:
        phrases.insert(0, readings[0].status)
    while True:
        suffix = (": " if phrases else "") + ", ".join(phrases) + (_SIMULATED if simulated else "")
        room = LABEL_BYTES - len(suffix.encode())
        if cut_text(name, max(room, 0)) == name:
            break
        if len(phrases) <= 1:
            name = cut_text(name, max(room - 1, 0)) + "~"
            break
        phrases.pop()
    cancer = any(reading.shows_cancer for reading in readings)
    return Marker(name + suffix, position_mm, *(_CANCER if cancer else _OTHERWISE))
