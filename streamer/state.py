"""The results that are true now: what a newly connected viewer must be sent."""

from collections.abc import Iterable

from sonograde.streamer.results import Findings, Grade, Map, Perfusion, Result, Scene

Key = tuple[str, str]


def key_of(result: Result) -> Key:
    """A result replaces the earlier one with the same key."""
    if isinstance(result, Grade | Perfusion):
        return result.type, result.target
    return result.type, result.name if isinstance(result, Map) else ""


class State:
    """One thread updates it; any may read it."""

    def __init__(self) -> None:
        self._results: dict[Key, Result] = {}

    def update(self, results: Iterable[Result]) -> None:
        current = dict(self._results)
        for result in results:
            if isinstance(result, Scene):
                names = {target.name for target in result.targets}
                current = {
                    key: kept
                    for key, kept in current.items()
                    if not isinstance(kept, Grade | Perfusion) or kept.target in names
                    if not isinstance(kept, Findings) or kept.case == result.case
                }
            current[key_of(result)] = result
        self._results = current

    def get(self, kind: str, name: str = "") -> Result | None:
        return self._results.get((kind, name))

    def snapshot(self) -> list[Result]:
        """The scene comes first."""
        return sorted(self._results.values(), key=lambda result: not isinstance(result, Scene))
