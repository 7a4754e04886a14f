"""Replays a recording's events, with the site settings that it holds or with those of another site file."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sonograde.adapters.files.settings import as_given
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site, parse_site
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.events import CaseNumber, Drop, Event, Frame, ModelChange, Pose, SizeSeen
from sonograde.streamer.results import Health

log = logging.getLogger(__name__)

_SCALE_SETTINGS = ("geometry", "spacing_mm", "dynamic_range_db")


def fit_site(recording: Recording, site: Site | None, stream: Kind | None) -> tuple[Site, dict[str, str]]:
    """Combine a recording's site with the one that the user gives, if any.

    Returns the site to analyse the recording with, and a map from recorded device names to that site's names.
    """
    own, given = recording.site, as_given(site or recording.site)
    if site and stream == "rf" and own.dce and not site.dce:
        # A grade's `after_contrast` flag comes from the contrast stream, so RF keeps it.
        one_probe = own.rf and own.rf.pose and own.rf.pose == own.dce.pose
        dce = own.dce.model_copy(update={"pose": site.rf.pose}) if site.rf and one_probe else own.dce
        site, given["dce"] = site.model_copy(update={"dce": dce}), as_given(own)["dce"]
    seen = _names_seen(recording) if site else set()
    renamed: dict[str, str] = {}

    def match(old: str | None, new: str | None) -> str | None:
        """The device name to use. A new name that occurs in the recording is used without renaming,
        since the new site file may be correcting a name that the old one had wrong.
        """
        if new in seen:
            return new
        if old and new:
            renamed[old] = new
        return old and (new or old)

    for kind in (method.name for method in recording.methods):
        old, new = getattr(own, kind), getattr(site or own, kind)
        if new is None or (stream == "dce" and kind == "rf") or not match(old and old.device, new.device):
            given.pop(kind, None)
            continue
        for name in _SCALE_SETTINGS:
            if (then := getattr(old, name, None)) and then != getattr(new, name):
                log.warning(
                    "%s was recorded with another `%s`. The site's replaces it.", recording.path, name
                )
        # The targets are in the recording's world, so it is tracked if and only if it was.
        pose = match(old and old.pose, new.pose)
        if new.pose and not pose:
            log.warning(
                "%s holds no %s, so its results are placed in the image plane.", recording.path, new.pose
            )
        given[kind] |= {"pose": pose, "calibration": pose and (new.calibration or old.calibration)}
    given["registration"] = match(own.registration, (site or own).registration)
    _check_streams(recording, given, stream)
    fitted = parse_site(given, f"The settings for {recording.path}", recording.methods)
    cut_short = {short: renamed.get(name, name) for short, name in own.long_names.items()}
    return fitted, fitted.long_names | cut_short | renamed


def recorded_events(recording: Recording, renamed: Mapping[str, str], own_models: bool) -> Iterator[Event]:
    """The recording's events, with devices renamed. Model changes are kept only with `own_models`."""
    for count, event in enumerate(recording.events()):
        if count == 0 and recording.opening.case > 1 and not isinstance(event, CaseNumber):
            # Recordings of format 1 state their case's number only in their opening entry.
            yield CaseNumber(arrival=event.arrival, case=recording.opening.case)
        if isinstance(event, Frame | Pose | Drop | SizeSeen) and event.device in renamed:
            yield replace(event, device=renamed[event.device])
        elif own_models or not isinstance(event, ModelChange):
            yield event


def _names_seen(recording: Recording) -> set[str]:
    """The names of all devices that sent anything during the recording."""
    return {
        name for entry in recording.entries(Health) if isinstance(entry, Health) for name in entry.devices
    }


def _check_streams(recording: Recording, given: Mapping[str, Any], stream: Kind | None) -> None:
    """Refuse a recording that has no stream in common with the site, or lacks the one asked for."""
    if stream in given or (stream is None and any(method.name in given for method in recording.methods)):
        return
    held = " and ".join(f"[{kind}]" for kind in recording.site.streams) or "no stream"
    wanted = f"[{stream}]" if stream else "one of these"
    raise InputError(f"{recording.path} was recorded with {held}. Both it and the site file need {wanted}.")
