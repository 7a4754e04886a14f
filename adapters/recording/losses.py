"""Describes what is missing from a recording, and why, in words for the user."""

from dataclasses import dataclass, replace

from sonograde.adapters.recording.entries import Cause

_CAUSES: dict[Cause, str] = {
    "slow_disk": "the disk was too slow",
    "full_disk": "the disk was full",
    "disk_error": "the disk refused them",
    "unwritable": "they could not be encoded",
}
_SAME_LOSS_S = 1.0
_MAX_LISTED = 1000


@dataclass(frozen=True)
class Loss:
    """A stretch of a recording from which `count` events or messages are missing."""

    cause: Cause
    start_s: float
    end_s: float
    """The start and the end are in seconds from the recording's start."""
    count: int

    def __str__(self) -> str:
        span = f"{self.start_s:.1f} s to {self.end_s:.1f} s"
        if self.cause == "cut":
            return (
                f"The recording is cut short at {self.start_s:.1f} s, and anything later is lost: "
                "the service was killed or is still writing, the disk was full, or the copy is incomplete."
            )
        if self.cause == "damaged":
            return f"The file is damaged from {span}. Messages lost: {self.count}."
        return f"There is a gap from {span}, because {_CAUSES[self.cause]}. Events lost: {self.count}."


def add_loss(losses: list[Loss], loss: Loss) -> None:
    """Append a loss, or join it to the last one if it continues that or the list is at its limit."""
    last = losses[-1] if losses and loss.cause != "cut" else None
    if last and (
        len(losses) >= _MAX_LISTED or (last.cause == loss.cause and loss.start_s - last.end_s < _SAME_LOSS_S)
    ):
        losses[-1] = replace(last, end_s=max(last.end_s, loss.end_s), count=last.count + loss.count)
    else:
        losses.append(loss)
