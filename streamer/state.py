"""The results that are true now: what a newly connected viewer must be sent."""

from collections.abc import Iterable

from sonograde.streamer.results import Key, Result, Scene


class State:
    """Holds the newest result of each key. One thread updates it, and any may read it."""

    def __init__(self) -> None:
        self._results: dict[Key, Result] = {}

    def update(self, results: Iterable[Result]) -> None:
        """Take new results. A scene also removes those of targets and cases that it no longer has."""
        current = dict(self._results)  # a copy, so that readers need no lock
        for result in results:
            if isinstance(result, Scene):
                current = {key: kept for key, kept in current.items() if kept.outlasts(result)}
            current[result.key] = result
        self._results = current

    def get(self, kind: str, name: str = "") -> Result | None:
        """Return the result of a type such as `grade`, for the target or the map of that name."""
        return self._results.get((kind, name))

    def snapshot(self) -> list[Result]:
        """Return all the results, with the scene first."""
        return sorted(self._results.values(), key=lambda result: not isinstance(result, Scene))
