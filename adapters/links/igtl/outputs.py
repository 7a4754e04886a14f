"""Writes each output device's message from the current state, once for all the peers that want it."""

import threading
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.content import (
    STATUS_NOT_READY,
    STATUS_OK,
    Marker,
    points_content,
    status_content,
    string_content,
)
from sonograde.adapters.links.igtl.framing import pack
from sonograde.adapters.links.igtl.images import image_content
from sonograde.adapters.links.igtl.labels import marker_for, suggested_markers
from sonograde.adapters.links.igtl.state_string import StateString
from sonograde.models.arrays import Array
from sonograde.streamer.results import Findings, Health, Map, Outlines, Reading, Result, Scene, Suggestions
from sonograde.streamer.state import State

_IMAGE_OF = {name: device for device, name in devices.IMAGES.items()}
_NO_OVERLAY = Map(name="", time=0, pixels=np.zeros((2, 2), np.uint8), index_to_world=np.eye(4), blank=True)
"""Wipes what a viewer has kept from a run that ended without blanking it."""
_HIDDEN_POINT = Marker("No targets", (0, 0, 0), "Unselected", rgba=(0, 0, 0, 0))

_points_content = lru_cache(maxsize=8)(points_content)


def devices_showing(results: Iterable[Result]) -> set[str]:
    """Return the devices that these results change."""
    changed = set()
    for result in results:
        if isinstance(result, Suggestions):
            changed |= {devices.STATE, devices.SUGGESTED}
        elif not isinstance(result, Map | Outlines):
            changed |= {devices.STATE, devices.STATUS if isinstance(result, Health) else devices.TARGETS}
        elif isinstance(result, Map) and result.name in _IMAGE_OF:
            changed.add(_IMAGE_OF[result.name])
    return changed


class Outputs:
    """Caches each device's message. Peers' threads call `message`, and the engine's only calls `changed`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._state_string = StateString()
        self._revisions = dict.fromkeys(devices.OUTPUTS, 0)
        self._written: dict[tuple[str, int], tuple[int, bytes]] = {}
        self._locks = {device: threading.Lock() for device in devices.OUTPUTS}

    def changed(self, names: Iterable[str]) -> None:
        for device in names:
            self._revisions[device] += 1

    def message(self, device: str, version: int) -> bytes:
        """Return the device's newest message in that header version, or no bytes if it has none."""
        with self._locks[device]:
            revision = self._revisions[device]
            written, message = self._written.get((device, version), (-1, b""))
            if written != revision:
                message = self._write(device, version)
                self._written[device, version] = revision, message
            return message

    def _write(self, device: str, version: int) -> bytes:
        if device in devices.IMAGES:
            absent = _NO_OVERLAY if device in devices.OVERLAYS else None
            shown = self._state.get("map", devices.IMAGES[device]) or absent
            return _image(device, shown, version) if isinstance(shown, Map) else b""
        if device == devices.STATUS:
            health = self._state.get("health")
            return _status(health, version) if isinstance(health, Health) else b""
        results = self._state.snapshot()
        # Maps and the scene have devices of their own, and findings and outlines would not fit.
        listed = [result for result in results if not isinstance(result, Map | Scene | Findings | Outlines)]
        time = max((getattr(result, "time", None) or 0 for result in listed), default=0)
        if device == devices.STATE:
            return pack("STRING", device, time, [string_content(self._state_string.write(listed))], version)
        if device == devices.SUGGESTED:
            suggested = suggested_markers(each for each in results if isinstance(each, Suggestions))
            return _points(device, suggested, time, version)
        return _points(device, _markers(results), time, version)


def _points(device: str, markers: tuple[Marker, ...], time: float, version: int) -> bytes:
    """Write a list of points so that it replaces the viewer's, even when it is empty.

    The OpenIGTLink library skips a message that has neither content nor metadata, and the viewer would keep
    the last patient's points. Version 2 therefore always has metadata, and version 1 a point that is hidden.
    """
    listed = markers or ((_HIDDEN_POINT,) if version == 1 else ())
    return pack("POINT", device, time, [_points_content(listed)], version, {"Count": str(len(markers))})


def _markers(results: list[Result]) -> tuple[Marker, ...]:
    """Label each placed target. The state has a target's readings in the order of their methods."""
    readings: dict[str, list[Reading]] = {}
    for result in results:
        if isinstance(result, Reading):
            readings.setdefault(result.target, []).append(result)
    return tuple(
        marker_for(target.name, target.position_mm, readings.get(target.name, ()))
        for scene in results
        if isinstance(scene, Scene)
        for target in scene.targets
        if target.position_mm is not None
    )


def _image(device: str, shown: Map, version: int) -> bytes:
    content = image_content(_as_bytes(shown.pixels), shown.index_to_world)
    metadata = {"Model": shown.model, "Simulated": str(bool(shown.simulated)).lower()} if shown.model else {}
    if device == "SonogradeDCE":
        metadata["Final"] = str(shown.final).lower()
    return pack("IMAGE", device, shown.time, content, version, metadata)


def _as_bytes(pixels: Array) -> Array:
    """Probabilities from 0 to 1 become 1 to 255, and unknown becomes 0."""
    if pixels.dtype == np.uint8:
        return pixels
    levels: Array = np.fmax(np.clip(pixels, 0, 1) * 254 + 1.5, 0).astype(np.uint8)
    return levels


def _status(health: Health, version: int) -> bytes:
    notes = [*(health.problems or ["The service is well."]), *(health.notices or ())]
    if any(stream.simulated for stream in health.streams.values()):
        notes.append("The model is simulated: its grades and maps say nothing about a patient.")
    code, name = (STATUS_NOT_READY, "NOT_READY") if health.problems else (STATUS_OK, "OK")
    return pack(
        "STATUS", devices.STATUS, health.time or 0, [status_content(code, name, " ".join(notes))], version
    )
