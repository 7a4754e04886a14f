"""Draws a map in colour over its ultrasound picture."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sonograde.adapters.export.fan import within_fan
from sonograde.adapters.export.findings import PICTURES
from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.parameters import UNITS
from sonograde.streamer.events import Point
from sonograde.streamer.results import Map
from sonograde.streamer.stream import PLANE_TOLERANCE_MM
from sonograde.streamer.transforms import apply

_SIDE_PX = 720
_TOP_PX, _BOTTOM_PX = 34, 58
_OPACITY = 0.55
_RISK = ((40, 90, 220), (235, 225, 70), (220, 30, 30))
_QUANTITY = ((68, 1, 84), (49, 104, 142), (53, 183, 121), (253, 231, 37))
_CLASSES = {"benign": (40, 90, 220), "other": (90, 200, 220), "G3": (245, 190, 50), "G4": (220, 30, 30)}
_SCALE_MM = 10
_STRIP_MM = (2, 10)
"""Across the needle, and along it."""


def overlay_png(
    overlay: Map,
    picture: Map | None,
    targets: Sequence[tuple[str, Point]] = (),
    needle_angle_deg: float | None = None,
) -> bytes:
    """A PNG with a legend and a scale. Targets are labels at world positions, drawn if in the plane.

    A picture from another plane is left out too. To draw a picture alone, give it as both. With a
    needle's angle, each target is drawn as the strip that was graded, and not as a ring.
    """
    if picture is not None and not _in_one_plane(overlay, picture):
        picture = None
    canvas_to_world, size, pixel_mm = _canvas(picture or overlay)
    page = Image.new("RGB", (_SIDE_PX, _TOP_PX + size[1] + _BOTTOM_PX))
    corner = (_SIDE_PX - size[0]) // 2, _TOP_PX
    if picture:
        grey = Image.fromarray(within_fan(picture).pixels)
        page.paste(_on_canvas(grey, picture, canvas_to_world, size, Image.Resampling.BILINEAR), corner)
    span = _span(overlay)
    if overlay.name not in PICTURES.values():
        painted = _painted(overlay, span, _OPACITY if picture else 1)
        painted = _on_canvas(painted, overlay, canvas_to_world, size, Image.Resampling.NEAREST)
        page.paste(painted, corner, painted)
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(15)
    for label, position in targets:
        column, row, off_mm = apply(np.linalg.inv(canvas_to_world), position)
        if abs(off_mm) <= PLANE_TOLERANCE_MM and 0 <= column < size[0] and 0 <= row < size[1]:
            at = column + corner[0], row + corner[1]
            if needle_angle_deg is None:
                pen.circle(at, 7, outline="white", width=2)
            else:
                corners = apply(np.linalg.inv(canvas_to_world), _strip(overlay, position, needle_angle_deg))
                outline = [(x + corner[0], y + corner[1]) for x, y, _ in corners[[0, 1, 2, 3, 0, 1]].tolist()]
                pen.line(outline, fill="black", width=5, joint="curve")
                pen.line(outline, fill="white", width=2, joint="curve")
            pen.text(
                (at[0] + 11, at[1]), " ".join(label.split()), anchor="lm", stroke_width=2, stroke_fill="black"
            )
    _caption(pen, overlay, page.height, pixel_mm)
    if overlay.name not in PICTURES.values():
        _legend(pen, overlay.name, span, page.height - _BOTTOM_PX + 12)
    data = io.BytesIO()
    page.save(data, "PNG", compress_level=1)
    return data.getvalue()


def unit_normal(shown: Map) -> Floats:
    """The map's matrix, with a third axis that is 1 mm long and square to its plane."""
    matrix = np.array(shown.index_to_world, dtype=float)
    normal = np.cross(matrix[:3, 0], matrix[:3, 1])
    matrix[:3, 2] = normal / np.linalg.norm(normal)
    return matrix


def _strip(shown: Map, centre_mm: Point, angle_deg: float) -> Floats:
    """The strip's corners in the world, (4, 3). An RF map's columns run along x, and its rows along y."""
    x_axis, y_axis = (shown.index_to_world[:3, :2] / np.linalg.norm(shown.index_to_world[:3, :2], axis=0)).T
    sine, cosine = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
    axes = np.array([cosine * x_axis - sine * y_axis, sine * x_axis + cosine * y_axis])
    corners: Floats = centre_mm + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * _STRIP_MM / 2 @ axes
    return corners


def _in_one_plane(overlay: Map, picture: Map) -> bool:
    rows, columns = overlay.pixels.shape
    corners = [(column, row, 0) for column in (0, columns) for row in (0, rows)]
    off_mm = apply(np.linalg.inv(unit_normal(picture)) @ unit_normal(overlay), corners)[:, 2]
    return bool(np.abs(off_mm).max() <= PLANE_TOLERANCE_MM)


def _canvas(shown: Map) -> tuple[Floats, tuple[int, int], float]:
    """Square pixels over the whole map: their matrix, their count across and down, and their size."""
    axes = unit_normal(shown)
    step_mm = np.linalg.norm(axes[:3, :2], axis=0)
    extent_mm = step_mm * shown.pixels.shape[::-1]
    pixel_mm = float(extent_mm.max()) / _SIDE_PX
    to_index = np.diag([*(pixel_mm / step_mm), 1, 1])
    to_index[:2, 3] = (pixel_mm / step_mm - 1) / 2
    across, down = np.maximum(np.round(extent_mm / pixel_mm), 1).astype(int).tolist()
    return axes @ to_index, (across, down), pixel_mm


def _on_canvas(
    image: Image.Image, shown: Map, canvas_to_world: Floats, size: tuple[int, int], resample: Image.Resampling
) -> Image.Image:
    """An image on the map's pixels, moved to the canvas's."""
    matrix = (np.linalg.inv(unit_normal(shown)) @ canvas_to_world)[:2][:, [0, 1, 3]]
    matrix[:, 2] += 0.5 - matrix[:, :2].sum(axis=1) / 2  # Pillow counts from a pixel's corner
    return image.transform(size, Image.Transform.AFFINE, matrix.ravel().tolist(), resample)


def _painted(overlay: Map, span: tuple[float, float], opacity: float) -> Image.Image:
    """Clear where the map is unknown."""
    values = overlay.pixels
    known = values > 0 if overlay.name == "rf.class" else np.isfinite(values)
    colours = np.zeros((*values.shape, 4), np.uint8)
    colours[known, :3], colours[known, 3] = _colours(overlay.name, values[known], span), round(255 * opacity)
    return Image.fromarray(colours)


def _span(overlay: Map) -> tuple[float, float]:
    """Probabilities always run from 0 to 1; other maps from their 2nd to their 98th percentile."""
    known = overlay.pixels[np.isfinite(overlay.pixels)]
    if overlay.name.endswith((".malignancy", ".confidence")) or not known.size:
        return 0, 1
    low, high = np.percentile(known, (2, 98)).tolist()
    return low, high if high > low else low + 1


def _colours(name: str, values: Array, span: tuple[float, float]) -> Floats:
    if name == "rf.class":
        return np.asarray(np.take([*_CLASSES.values()], values.astype(int) - 1, axis=0), dtype=float)
    stops = np.array(_RISK if name.endswith(".malignancy") else _QUANTITY)
    return np.stack([np.interp(values, np.linspace(*span, len(stops)), each) for each in stops.T], axis=-1)


def _caption(pen: ImageDraw.ImageDraw, overlay: Map, height: int, pixel_mm: float) -> None:
    provisional = overlay.name.startswith("dce.") and not overlay.final and overlay.name != PICTURES["dce"]
    pen.text((10, 9), f"{overlay.name} at {overlay.time:.1f} s" + (", provisional" if provisional else ""))
    warning = "SIMULATED MODEL: not for patients" if overlay.simulated else "For research use only"
    pen.text((_SIDE_PX - 10, 9), warning, anchor="ra", fill="orange" if overlay.simulated else "silver")
    length_mm = _SCALE_MM if _SCALE_MM / pixel_mm < _SIDE_PX / 3 else 1
    right, row = _SIDE_PX - 10, height - _BOTTOM_PX + 18
    pen.line((right - length_mm / pixel_mm, row, right, row), width=3)
    pen.text((right, row + 12), f"{length_mm} mm", anchor="ra")


def _legend(pen: ImageDraw.ImageDraw, name: str, span: tuple[float, float], top: int) -> None:
    if name == "rf.class":
        for number, (label, colour) in enumerate(_CLASSES.items()):
            pen.rectangle((10 + 70 * number, top, 74 + 70 * number, top + 12), fill=colour)
            pen.text((10 + 70 * number, top + 18), label)
        return
    for column, colour in enumerate(_colours(name, np.linspace(*span, 280), span).astype(int).tolist()):
        pen.line((10 + column, top, 10 + column, top + 12), fill=tuple(colour))
    pen.text((10, top + 18), f"{span[0]:.3g}")
    pen.text((290, top + 18), f"{span[1]:.3g}", anchor="ra")
    unit = (
        UNITS.get(name.removeprefix("dce."), "").replace("×", "x").replace("²", "^2")
    )  # the font has neither
    pen.text((150, top + 18), unit, anchor="ma")
