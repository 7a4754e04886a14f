"""A client of a running service, over ZeroMQ: it sends frames and controls, and yields typed results."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sonograde.adapters.links.client import open_receiver, open_sender, parse_url
from sonograde.adapters.links.control import parse_control
from sonograde.adapters.links.wire import Received, RefusedMessage
from sonograde.adapters.recording.fields import from_fields
from sonograde.models.errors import InputError
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import Frame, Pose
from sonograde.streamer.results import RESULT_TYPES, Health, Map, Result
from sonograde.tools.api.maps import PlacedMap

_SILENCE_S = 10.0
"""The service sends `health` once a second, so it has gone if it says nothing for this long."""
_KINDS = {kind.type: kind for kind in RESULT_TYPES}
_READINGS = tuple(method.reading for method in METHODS)


class Client:
    """An open connection to a service. Use it in a `with` block, and from one thread."""

    def __init__(self, frames: str, results: str, keys: Path | None) -> None:
        if any(parse_url(url)[0] != "zmq" for url in (frames, results)):
            raise InputError("Give the service's ZeroMQ ports, each as zmq://HOST:PORT.")
        self._results_url = results
        with ExitStack() as stack:
            self._sender = stack.enter_context(open_sender(frames, keys=keys))
            self._receiver = stack.enter_context(open_receiver(results, keys=keys))
            self._next_health()  # the first may be a second old
            devices = self._next_health().devices
            self._open = stack.pop_all()
        self._expected = Counter({name: each.received for name, each in devices.items()})
        """How many frames of each device the service will have counted once it has all of ours."""

    def send_targets(self, targets: Mapping[str, Sequence[float]]) -> None:
        """Replace the list of targets. A position is (x, y, z) in the world, or (x, y) if z is 0, in mm."""
        listed = [
            {"name": name, "position_mm": [*map(float, place), *[0.0] * (len(place) == 2)]}
            for name, place in targets.items()
        ]
        self.send_control({"type": "targets", "targets": listed})

    def mark(
        self, what: Literal["case", "bolus", "core"], target: str | None = None, label: str | None = None
    ) -> None:
        """Say that the next case has begun, that contrast was injected, or that a core was taken."""
        self.send_control({"type": "mark", "what": what, "target": target, "label": label})

    def send_control(self, message: Mapping[str, object]) -> None:
        """Send any control message of the ZeroMQ link. A refusal shows in the `problems` of `health`."""
        try:
            self._sender.send(parse_control(message, arrival=0.0))
        except RefusedMessage as refusal:
            raise InputError(f"The message cannot be sent: {refusal.detail}.") from refusal

    def send_pose(self, matrix: ArrayLike, time_s: float, device: str) -> None:
        """Send a (4, 4) transform, such as the probe's pose before its frame."""
        given = np.array(matrix, float)
        if given.shape != (4, 4):
            raise InputError(f"A pose must be a (4, 4) matrix, and this is {given.shape}.")
        self._sender.send(Pose(arrival=0.0, device=device, time=time_s, matrix=given))

    def send_frame(self, pixels: ArrayLike, time_s: float, device: str = "RF") -> None:
        """Send one frame, with its time on the scanner's clock. `device` is the site file's name for it."""
        self._sender.send(Frame(arrival=0.0, device=device, time=time_s, pixels=np.asarray(pixels)))
        self._expected[device] += 1

    def play(
        self, frames: Iterable[ArrayLike], times: Iterable[float], device: str = "RF", speed: float = 1.0
    ) -> Iterator[Result]:
        """Send frames at `speed` times their own pace, and yield the service's results as they come.

        Frames are sent only while this is iterated. It ends once the service has counted every frame.
        """
        if not speed > 0:
            raise InputError(f"`speed` must be positive, not {speed}; 1 is the frames' own pace.")
        start_s: float | None = None
        for pixels, time_s in zip(frames, map(float, times), strict=True):
            if start_s is None:
                start_s = time.perf_counter() - time_s / speed
            yield from self.results(start_s + time_s / speed - time.perf_counter())
            self.send_frame(pixels, time_s or 1e-9, device)  # a time of 0 would mean that there is no clock
        deadline_s = time.perf_counter() + _SILENCE_S
        while time.perf_counter() < deadline_s:
            yield (result := self._next())
            counted = result.devices.get(device) if isinstance(result, Health) else None
            if isinstance(result, Health) and (counted.received if counted else 0) >= self._expected[device]:
                return
        raise InputError(f"The service has not counted every frame of {device!r}. See its log for why.")

    def results(self, seconds: float) -> Iterator[Result]:
        """Yield the results that come within this time. All that is current comes again every second."""
        deadline_s = time.perf_counter() + seconds
        while received := self._receiver.receive(max(deadline_s - time.perf_counter(), 0)):
            if result := _typed(received):
                yield result
            if time.perf_counter() >= deadline_s:
                return

    def close(self) -> None:
        """Deliver what has been sent, and disconnect."""
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next(self) -> Result:
        for result in self.results(_SILENCE_S):
            return result
        raise InputError(
            f"{self._results_url} has sent nothing for {_SILENCE_S:g} s. Has the service stopped?"
        )

    def _next_health(self) -> Health:
        while not isinstance(result := self._next(), Health):
            pass
        return result


def connect(
    frames: str = "zmq://127.0.0.1:5555",
    results: str = "zmq://127.0.0.1:5556",
    *,
    keys: str | PathLike[str] | None = None,
) -> Client:
    """Connect to the two ports of a service's [zmq] section. `keys` is a folder from `sonograde keys`."""
    return Client(frames, results, Path(keys) if keys else None)


def _typed(received: Received) -> Result | None:
    """Make a result from its fields. One of a type that only a later release knows gives None."""
    if (kind := _KINDS.get(received.fields["type"])) is None:
        return None
    result: Result = from_fields(kind, received.fields | {"pixels": received.pixels}, _READINGS)
    return PlacedMap.of(result) if isinstance(result, Map) else result
