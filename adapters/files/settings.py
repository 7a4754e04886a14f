"""Combines what a file states with what the site file states, into the settings for analysing the file.

Nothing is guessed: when both are silent, or contradict each other, the error names the setting to add.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from sonograde.adapters.files.clip import Clip, Panel
from sonograde.adapters.files.poses import find_transform
from sonograde.adapters.files.rf_layout import BMODE_ADVICE, rf_settings
from sonograde.adapters.site import Site, parse_site
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.settings import Section

log = logging.getLogger(__name__)

_CONTENT_NAMES = {"rf": "RF", "dce": "pictures"}
_DECIBEL_ADVICE = ' For pictures in decibels, put `values = "db"` in [dce].'
_RUN_SAMPLES = 32
"""The number of samples that are averaged to tell unsigned RF from a picture. It spans several RF cycles."""
_FLIPS = {"UF": "x", "MN": "y", "UN": "xy"}
"""The flip that turns a picture of each PLUS orientation to MF."""


def evident_stream(clip: Clip, first: Array) -> Kind | None:
    """The stream that the format or the first frame clearly shows, or None if it could be either.

    RF is recognised by oscillating about zero, and pictures by being in colour or in unsigned bytes.
    """
    if clip.stream:
        return clip.stream
    if first.ndim == 3:
        return "dce"
    if clip.dtype.kind == "c" or clip.labelled_samples or np.count_nonzero(first < 0) > first.size / 5:
        return "rf"
    return "dce" if first.dtype == np.uint8 and not _is_unsigned_rf(first) else None


def _is_unsigned_rf(frame: Array) -> bool:
    """Whether 8-bit samples oscillate about 128, as unsigned RF does.

    Averaging short runs of samples removes most of RF's standard deviation, and little of a picture's. In the
    public scans 0.04 to 0.47 of it remains for RF, and 0.74 or more for pictures, so the limit is 0.6.
    """
    runs = frame[:, : frame.shape[1] // _RUN_SAMPLES * _RUN_SAMPLES].reshape(-1, _RUN_SAMPLES)
    if len(runs) < _RUN_SAMPLES or abs(runs.mean() - 128) > 16:
        return False
    return bool(runs.mean(axis=1).std() / 0.6 < runs.std() < 64)


def choose_stream(path: Path, clip: Clip, first: Array, site: Site | None, asked: Kind | None) -> Kind:
    """Decide which stream a file feeds: the one `asked` for, the evident one, or the site's only one."""
    evident = evident_stream(clip, first)
    certain = clip.stream is not None or first.ndim == 3 or clip.dtype.kind == "c"
    sections: list[Kind] = [kind for kind in get_args(Kind) if site and getattr(site, kind)]
    if site and site.rf and site.rf.samples == "bmode":
        if evident == "rf" and certain:
            raise InputError(f'{path} holds RF, and the site file says `samples = "bmode"` in [rf].')
        if asked or len(sections) == 1:
            return asked or sections[0]
        raise InputError(
            f"{path} could hold B-mode or contrast pictures. Say which, with `--as rf` or `--as dce`."
        )
    if not certain and not asked and site and site.dce and site.dce.values and not site.rf:
        return "dce"  # Decibels may be negative, as RF is.
    advice = BMODE_ADVICE if evident == "dce" else "" if certain else _DECIBEL_ADVICE
    if asked and evident and certain and asked != evident:
        raise InputError(
            f"{path} holds {_CONTENT_NAMES[evident]}, so it can be read only as {evident}, "
            f"not as {asked}.{advice}"
        )
    if asked:
        return asked
    if evident and sections and evident not in sections:
        other = "" if certain else f", or give `--as {sections[0]}` if that is what it holds"
        raise InputError(
            f"{path} holds {_CONTENT_NAMES[evident]}, but the site file has no [{evident}] section. "
            f"Add one{other}.{advice}"
        )
    if evident or len(sections) == 1:
        return evident or sections[0]
    raise InputError(f"{path} could hold RF or contrast pictures. Say which, with `--as rf` or `--as dce`.")


def as_given(site: Site) -> dict[str, Any]:
    """The settings that the site file states, without its links, as a dictionary for `parse_site`."""

    def stated(section: Section) -> dict[str, Any]:
        return {
            name: value for name, value in section if name in section.model_fields_set and value is not None
        }

    given = {name: value for name, value in stated(site).items() if name not in ("igtl", "zmq", "console")}
    return {name: stated(value) if isinstance(value, Section) else value for name, value in given.items()}


def site_for(path: Path, clip: Clip, first: Array, site: Site | None, stream: Kind, calibrated: bool) -> Site:
    """The site with only this stream. If `calibrated`, the file's scale and layout are filled in."""
    given = as_given(site) if site else {}
    section: dict[str, Any] = given.pop(stream, {})
    given.pop("dce" if stream == "rf" else "rf", None)
    given.pop("registration", None)  # It applies to targets from a planning system, and a clip has none.
    if (pose := section.get("pose")) and not any(find_transform(pose, held) for held in clip.transforms):
        log.warning("%s holds no %s, so its results are placed in the image plane.", path, pose)
        del section["pose"], section["calibration"]
    if calibrated and stream == "rf" and section.get("samples") != "bmode":
        section |= rf_settings(path, clip, first, section)
    elif calibrated:
        section |= picture_settings(path, clip, section, stream)
    return parse_site(given | {stream: section}, str(path))


def picture_settings(path: Path, clip: Clip, section: dict[str, Any], stream: Kind) -> dict[str, Any]:
    """The `flip`, `spacing_mm` and `crop` of a file of pictures, given the site's section."""
    settings: dict[str, Any] = {"flip": section.get("flip") or _FLIPS.get(clip.orientation or "")}
    rows, columns = clip.shape[:2]
    crop, spacing = section.get("crop"), section.get("spacing_mm")
    if crop and (crop[2] > columns or crop[3] > rows):
        raise InputError(
            f"{path} has frames {columns} wide and {rows} high, which `crop` = {list(crop)} exceeds."
        )
    if outside := [each for each in clip.panels if each.box[2] > columns or each.box[3] > rows]:
        if spacing is None:
            raise InputError(
                f"{path} contradicts itself: its calibrated region {list(outside[0].box)} exceeds its "
                f"{columns} × {rows} picture, which has probably been resized. "
                f"Add the true `spacing_mm` to [{stream}] in the site file."
            )
        return settings
    panel = _choose_panel(path, clip.panels, crop, stream)
    if panel is None:
        if spacing is None and clip.panels:
            raise InputError(
                f"{path} is calibrated only in {_boxes(clip.panels)}, and `crop` lies elsewhere. "
                f"Mend `crop`, or add `spacing_mm`, in [{stream}] in the site file."
            )
        if spacing is None:
            raise InputError(
                f"{path} does not state its pixel spacing. Add `spacing_mm` to [{stream}] in the site file."
            )
        return settings
    if spacing is not None and not np.allclose(spacing, panel.spacing_mm, rtol=0.01):
        if "trust" not in section:
            stated, given = (
                " × ".join(f"{mm:g}" for mm in np.ravel(each)) for each in (panel.spacing_mm, spacing)
            )
            raise InputError(
                f"{path} states a spacing of {stated} mm, and the site's `spacing_mm` is {given}. "
                f'Say which is right, with `trust = "file"` or `trust = "site"` in its [{stream}].'
            )
        if section["trust"] == "site":
            return settings if crop or panel.box == (0, 0, columns, rows) else settings | {"crop": panel.box}
    across, down = panel.spacing_mm
    settings |= {"spacing_mm": across if across == down else (across, down), "shape": None}
    return settings if crop or panel.box == (0, 0, columns, rows) else settings | {"crop": panel.box}


def _choose_panel(
    path: Path, panels: tuple[Panel, ...], crop: tuple[int, ...] | None, stream: Kind
) -> Panel | None:
    """The panel that `crop` lies on, or the only panel if there is no crop."""
    if crop is None and len(panels) > 1 and stream == "rf":
        raise InputError(
            f"{path} shows {len(panels)} panels, {_boxes(panels)}. Add the B-mode's as `crop` to [rf]."
        )
    if crop is None and len(panels) > 1:
        raise InputError(
            f"{path} shows {len(panels)} panels, {_boxes(panels)}, and nothing marks the one with contrast. "
            "Add it as `crop` to [dce] in the site file, and the other as `bmode_crop`."
        )
    under = [panel for panel in panels if crop is None or _overlap(crop, panel.box) > 0.05]
    if len({panel.spacing_mm for panel in under}) > 1:
        raise InputError(
            f"{path} has different scales in {_boxes(under)}. `crop` in [{stream}] must lie on one."
        )
    return under[0] if under else None


def _boxes(panels: Sequence[Panel]) -> str:
    return " and ".join(str(list(panel.box)) for panel in panels)


def _overlap(crop: tuple[int, ...], box: tuple[int, ...]) -> float:
    """The fraction of the crop's area that lies in the box."""
    across = max(min(crop[2], box[2]) - max(crop[0], box[0]), 0)
    down = max(min(crop[3], box[3]) - max(crop[1], box[1]), 0)
    return across * down / max((crop[2] - crop[0]) * (crop[3] - crop[1]), 1)
