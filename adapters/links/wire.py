"""What both links share: how a message is refused, how its pixels are read, and how a result is received."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sonograde.models.arrays import Array
from sonograde.streamer.events import Drop, Event, Frame, Pose, Target
from sonograde.streamer.limits import MAX_FRAME_BYTES, MAX_FRAME_SIDE, MAX_NAME_CHARS

CLIENT_TIMEOUT_S = 5.0
"""How long a client waits for the other side to answer, or to take more data."""


class RefusedMessage(Exception):
    """A message cannot be used. The link counts it and goes on."""

    def __init__(self, reason: str, detail: str, device: str = "") -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.device = device
        self.control: Literal["targets", "mark"] | None = None
        """Set if the message was a control, so that the operator can be told what was not done."""
        self.targets: tuple[Target, ...] | None = None
        """The targets that could still be read from a refused list."""

    def as_drop(self, arrival: float, link: str) -> Drop:
        device = self.device[:MAX_NAME_CHARS] or link
        return Drop(
            arrival=arrival,
            device=device,
            reason=self.reason,
            detail=self.detail,
            control=self.control,
            targets=self.targets,
        )


def tag_with_connection(event: Event, handle: int) -> Event:
    """Add the connection's handle to a frame's or pose's link, since two peers may have two clocks."""
    return replace(event, link=f"{event.link}#{handle}") if isinstance(event, Frame | Pose) else event


def stated_spacing(*spacings: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return the first of these that is a real spacing. A sender that knows none sends 1 × 1."""
    real = (each for each in spacings if each and not all(abs(step - 1) < 0.01 for step in each))
    return next(real, None)


def check_name(name: str) -> str:
    if len(name) > MAX_NAME_CHARS:
        raise RefusedMessage("too_large", f"a name is over the limit of {MAX_NAME_CHARS} characters")
    return name


def read_pixels(raw: memoryview, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """Return a frame's pixels in native byte order: a view of `raw`, unless it must be swapped or aligned."""
    size = math.prod(shape) * dtype.itemsize
    if max(shape) > MAX_FRAME_SIDE or size > MAX_FRAME_BYTES:
        raise RefusedMessage(
            "too_large",
            f"a frame of shape {tuple(shape)} is over the limit of {MAX_FRAME_SIDE} a side "
            f"and {MAX_FRAME_BYTES >> 20} MiB",
        )
    if min(shape) < 1 or size != len(raw):
        raise RefusedMessage(
            "malformed", f"{len(raw)} bytes do not make a {dtype} frame of shape {tuple(shape)}"
        )
    pixels = np.ndarray(shape, dtype, raw)
    return pixels if dtype.isnative and pixels.flags.aligned else pixels.astype(dtype.newbyteorder("="))


@dataclass(frozen=True, eq=False)
class Received:
    """A result as a client gets it."""

    arrival: float
    fields: dict[str, Any]
    pixels: Array | None = None


class Receiver(ABC):
    """A client that reads results. It has no thread, so results wait in the socket between calls."""

    @abstractmethod
    def receive(self, timeout_s: float) -> Received | None:
        """Return the next result, or None if none came in time."""

    @abstractmethod
    def close(self) -> None: ...

    def results(self, timeout_s: float) -> Iterator[Received]:
        """Yield every result that arrives until `timeout_s` has passed in all."""
        deadline = time.perf_counter() + timeout_s
        while (left_s := deadline - time.perf_counter()) > 0 and (received := self.receive(left_s)):
            yield received
