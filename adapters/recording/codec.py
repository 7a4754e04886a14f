"""Writes a recording's entries as JSON, and reads them back. Pixels are stored apart, as raw bytes."""

import base64
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from sonograde.adapters.recording.entries import CHANNELS, FORMAT_VERSION, Entry, Opening
from sonograde.adapters.recording.fields import array_to_json, from_fields
from sonograde.adapters.site import Site
from sonograde.models import folder as model_folder
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.folder import Manifest, ModelFolder
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import Frame, ModelChange
from sonograde.streamer.limits import MAX_FRAME_BYTES, MAX_FRAME_SIDE, MAX_METADATA_BYTES
from sonograde.streamer.method import Method
from sonograde.streamer.results import RESULT_TYPES, Map, Result, as_fields
from sonograde.streamer.settings import Settings

_NAMES = {kind: topic.rpartition("/")[2] for kind, (_, topic) in CHANNELS.items() if kind is not Result}
_KINDS = {name: kind for kind, name in _NAMES.items()} | {kind.type: kind for kind in RESULT_TYPES}
_MAX_AXES = 8  # the engine refuses a frame that is no picture, and must do so again on replay
_LONG_ENTRIES = re.compile(rb'{"type":"(opening|model_change|checkpoint|resume|findings|anatomy|outlines)"')
"""These hold models, surfaces or all the findings of a case, and may be as long as a frame."""


class NoPixels(Exception):
    """A frame or a map is described, but its pixels are lost."""

    def __init__(self, device: str | None) -> None:
        self.device = device


def without_paths(site: Site) -> Site:
    """Keep only what decides results. Links, keys and paths neither enter a recording nor come from one."""
    kept = {name: getattr(site, name) for name in (*Settings.model_fields, "simulated")}
    kept |= {name: section.model_copy(update={"model": None}) for name, section in site.streams.items()}
    return type(site)(**kept)


def encode(entry: Entry) -> bytes:
    """Return an entry as JSON, without its pixels."""
    if isinstance(entry, Result):
        return to_json(as_fields(entry))
    fields = {name: value for name, value in vars(entry).items() if value is not None}
    if isinstance(entry, Frame):
        fields |= {"shape": entry.pixels.shape, "dtype": fields.pop("pixels").dtype.str}
    elif isinstance(entry, ModelChange):
        fields["folder"] = _pack_model(entry.folder)
    elif isinstance(entry, Opening):
        fields["models"] = {stream: _pack_model(folder) for stream, folder in entry.models.items()}
    # An event's NaN must come back as it went in, since the engine's answer to it is replayed too.
    return to_json({"type": _NAMES[type(entry)], **fields}, inf_nan_mode="strings", fallback=array_to_json)


def decode(
    data: bytes, pixels: Callable[[], bytes | memoryview | None], methods: tuple[Method, ...] = METHODS
) -> Entry:
    """Read an entry from its JSON. `pixels` loads those of a frame or a map.

    Raises ValueError if the message is not an entry, and NoPixels if its pixels are lost.
    """
    if len(data) > (MAX_FRAME_BYTES if _LONG_ENTRIES.match(data) else MAX_METADATA_BYTES):
        raise ValueError("the message is too long")
    try:
        fields = from_json(data)
        name, readings = fields.pop("type"), tuple(method.reading for method in methods)
        kind = _KINDS.get(name) or {reading.type: reading for reading in readings}[name]
        if kind is Opening:
            _check_version("format", fields["format_version"], FORMAT_VERSION)
            fields["models"] = {stream: _unpack_model(model) for stream, model in fields["models"].items()}
        elif kind is ModelChange:
            fields["folder"] = _unpack_model(fields["folder"])
        elif kind is Frame or kind is Map:
            fields["pixels"] = _pixels(fields, pixels)
        entry: Entry = from_fields(kind, fields, readings)
    except (AttributeError, KeyError, OverflowError, TypeError) as error:
        raise ValueError(f"the message is not an entry: {error!r}") from error
    if not math.isfinite(getattr(entry, "arrival", 0.0)):
        raise ValueError("the arrival time is not a number")
    return entry


def _pixels(fields: dict[str, Any], load: Callable[[], bytes | memoryview | None]) -> Array:
    shape, code = fields["shape"], fields["dtype"]
    if not re.fullmatch(r"[<>|][biufc][0-9]{1,2}", code):
        raise ValueError("the pixels are not numbers")
    dtype = np.dtype(code)
    if not (
        len(shape) <= _MAX_AXES
        and all(0 <= side <= MAX_FRAME_SIDE for side in shape)
        and math.prod(shape) * dtype.itemsize <= MAX_FRAME_BYTES
    ):
        raise ValueError("the size is past the limits")
    if "name" in fields and (len(shape) != 2 or 0 in shape or dtype not in (np.uint8, np.float32)):
        raise ValueError("the pixels are not a map")
    if fields.get("blank"):
        return np.broadcast_to(np.array(np.nan if dtype.kind == "f" else 0, dtype), shape)
    if (data := load()) is None:
        raise NoPixels(device if isinstance(device := fields.get("device"), str) else None)
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="))


def _pack_model(folder: ModelFolder) -> dict[str, Any]:
    files = {name: base64.b64encode(data).decode() for name, data in folder.files.items()}
    return {"identity": folder.identity, "manifest": folder.manifest.model_dump(mode="json"), "files": files}


def _unpack_model(packed: dict[str, Any]) -> ModelFolder:
    manifest = Manifest.model_validate(packed["manifest"])
    _check_version("model format", manifest.format_version, model_folder.FORMAT_VERSION)
    files = {name: base64.b64decode(packed["files"][name]) for name in manifest.checksums}
    return ModelFolder(Path(f"the recorded {manifest.kind} model"), manifest, files)


def _check_version(what: str, found: int, known: int) -> None:
    if found > known:
        raise InputError(
            f"The recording has {what} version {found}, and this Sonograde reads {known}. Upgrade Sonograde."
        )
