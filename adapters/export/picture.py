"""Draws a map in colour over its ultrasound picture, as a PNG with a legend and a scale bar.

Everything is placed in pixels of the PNG. The "canvas" is the part that shows the scan plane: it has square
pixels, and a caption above and a legend below it. Pillow draws it, several times faster than a matplotlib
figure. matplotlib gives the colour maps and the font, and is imported only when something is drawn, so that
`serve` starts without it.
"""

import io
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.fan import exported_fan
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import Point
from sonograde.streamer.method import MapSpec, Method, spec_of
from sonograde.streamer.results import Map
from sonograde.streamer.stream import PLANE_TOLERANCE_MM
from sonograde.streamer.transforms import apply

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

_WIDTH_PX = 720
"""The PNG's width, and the length of the canvas's longer side."""
_CAPTION_PX = 34
_LEGEND_PX = 58
_MARGIN_PX = 10
_COLOUR_BAR_PX = 280
_FONT_PX = 14
_RING_PX = 7
_OPACITY = 0.55
"""The opacity of a map over a picture, which leaves the anatomy visible."""
_RISK_COLOURS = ("#285adc", "#ebe146", "#dc1e1e")
_CLASS_COLOURS = {"benign": "#285adc", "other": "#5ac8dc", "G3": "#f5be32", "G4": "#dc1e1e"}
"""The colours of the values 1 to 4 of `rf.class`."""
_SCALE_BAR_MM = 10
_STRIP_MM = (2, 10)
"""The size of the graded strip, across the needle and along it."""


def overlay_png(
    overlay: Map,
    picture: Map | None,
    targets: Sequence[tuple[str, Point]] = (),
    needle_angle_deg: float | None = None,
    methods: tuple[Method, ...] = METHODS,
) -> bytes:
    """Draw `overlay` over `picture`. To draw a picture alone, give it as both.

    `targets` are labels at world positions. A target or a picture that lies in another plane is left out.
    Each target is a ring or, when the needle's angle is given, the strip that was graded.
    """
    spec = spec_of(overlay.name, methods)
    if picture is not None and not in_one_plane(overlay, picture):
        picture = None
    world_to_canvas, size, pixel_mm = _canvas(picture or overlay)
    page = Image.new("RGB", (_WIDTH_PX, _CAPTION_PX + size[1] + _LEGEND_PX))
    corner, legend_top = ((_WIDTH_PX - size[0]) // 2, _CAPTION_PX), page.height - _LEGEND_PX + 12
    pen = ImageDraw.Draw(page)
    pen.font = _font()

    if picture:
        grey, to_canvas = within_fan(picture).pixels, world_to_canvas @ unit_normal(picture)
        page.paste(_on_canvas(grey, to_canvas, size, Image.Resampling.BILINEAR), corner)
    if not spec.is_picture:
        colours, (low, high) = colour_map(overlay.name), value_range(overlay, spec)
        values = overlay.pixels.astype(float)
        known = values > 0 if overlay.name == "rf.class" else np.isfinite(values)
        rgba = colours((np.where(known, values, low) - low) / (high - low), bytes=True)
        rgba[..., 3] = known * round(255 * (_OPACITY if picture else 1))
        tint = _on_canvas(rgba, world_to_canvas @ unit_normal(overlay), size, Image.Resampling.NEAREST)
        page.paste(tint, corner, tint)
        bar = colours(np.tile(np.linspace(0, 1, _COLOUR_BAR_PX), (12, 1)), bytes=True)
        page.paste(Image.fromarray(bar), (_MARGIN_PX, legend_top))
        _label_colour_bar(pen, spec, (low, high), legend_top + 18)
    for label, position in targets:
        x, y, off_plane_mm = apply(world_to_canvas, position)
        if abs(off_plane_mm) <= PLANE_TOLERANCE_MM and 0 <= x < size[0] and 0 <= y < size[1]:
            strip = None if needle_angle_deg is None else _strip_corners(overlay, position, needle_angle_deg)
            on_page = None if strip is None else apply(world_to_canvas, strip)[:, :2] + corner
            _draw_target(pen, label, (x + corner[0], y + corner[1]), on_page)
    _draw_caption(pen, overlay, spec)
    _draw_scale_bar(pen, pixel_mm, legend_top + 6)
    png = io.BytesIO()
    page.save(png, "PNG", compress_type=zlib.Z_RLE)  # speckle has no repeats that are worth a search
    return png.getvalue()


def unit_normal(shown: Map) -> Floats:
    """The map's (4, 4) index-to-world matrix, with a third axis that is 1 mm long and normal to its plane."""
    matrix = np.array(shown.index_to_world, dtype=float)
    normal = np.cross(matrix[:3, 0], matrix[:3, 1])
    matrix[:3, 2] = normal / np.linalg.norm(normal)
    return matrix


def in_one_plane(overlay: Map, picture: Map) -> bool:
    """Whether every corner of one map lies in the other's plane."""
    rows, columns = overlay.pixels.shape
    corners = [(column, row, 0) for column in (0, columns) for row in (0, rows)]
    off_plane_mm = apply(np.linalg.inv(unit_normal(picture)) @ unit_normal(overlay), corners)[:, 2]
    return bool(np.abs(off_plane_mm).max() <= PLANE_TOLERANCE_MM)


def _canvas(shown: Map) -> tuple[Floats, tuple[int, int], float]:
    """The canvas that just covers a map: its matrix from the world, its columns and rows, and mm a pixel.

    The matrix gives x and y in pixels from the canvas's top left corner, and z in mm off the plane.
    """
    index_to_world = unit_normal(shown)
    spacing_mm = np.linalg.norm(index_to_world[:3, :2], axis=0)
    extent_mm = spacing_mm * shown.pixels.shape[::-1]
    pixel_mm = float(extent_mm.max()) / _WIDTH_PX
    index_to_canvas = np.diag([*(spacing_mm / pixel_mm), 1, 1])
    index_to_canvas[:2, 3] = spacing_mm / pixel_mm / 2  # An index names the centre of a map's pixel.
    columns, rows = np.maximum(np.round(extent_mm / pixel_mm), 1).astype(int).tolist()
    return index_to_canvas @ np.linalg.inv(index_to_world), (columns, rows), pixel_mm


def _strip_corners(shown: Map, centre_mm: Point, angle_deg: float) -> Floats:
    """The strip's corners in the world, (4, 3). An RF map's columns run along x, and its rows along y."""
    x_axis, y_axis = (shown.index_to_world[:3, :2] / np.linalg.norm(shown.index_to_world[:3, :2], axis=0)).T
    sine, cosine = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
    axes = np.array([cosine * x_axis - sine * y_axis, sine * x_axis + cosine * y_axis])
    corners: Floats = centre_mm + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * _STRIP_MM / 2 @ axes
    return corners


def value_range(overlay: Map, spec: MapSpec) -> tuple[float, float]:
    """The values at the ends of the colour map: those that its method gives, else percentiles 2 and 98."""
    if overlay.name == "rf.class":
        return 0.5, len(_CLASS_COLOURS) + 0.5
    known = overlay.pixels[np.isfinite(overlay.pixels)]
    if spec.range or not known.size:
        return spec.range or (0, 1)
    low, high = np.percentile(known, (2, 98)).tolist()
    return low, high if high > low else low + 1


def colour_map(name: str) -> "Colormap":
    """The colours that the map of this name is drawn in."""
    from matplotlib import colormaps
    from matplotlib.colors import LinearSegmentedColormap, ListedColormap

    if name == "rf.class":
        return ListedColormap(list(_CLASS_COLOURS.values()))
    if name.endswith(".malignancy"):
        return LinearSegmentedColormap.from_list("risk", _RISK_COLOURS)
    return colormaps["viridis"]


def _on_canvas(
    pixels: Array, index_to_canvas: Floats, size: tuple[int, int], resample: Image.Resampling
) -> Image.Image:
    """Return an image of the canvas's size, with these pixels where a (4, 4) matrix puts them."""
    to_index = np.linalg.inv(index_to_canvas[np.ix_((0, 1, 3), (0, 1, 3))])[:2]
    to_index[:, 2] += 0.5  # Pillow counts from a pixel's corner, and an index names its centre
    return Image.fromarray(pixels).transform(
        size, Image.Transform.AFFINE, to_index.ravel().tolist(), resample
    )


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, since Pillow's own font lacks the ² and × of units and the letters of many names."""
    from matplotlib import get_data_path

    path = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, _FONT_PX, layout_engine=ImageFont.Layout.BASIC)


def _draw_target(
    pen: ImageDraw.ImageDraw, label: str, centre: tuple[float, float], strip: Floats | None
) -> None:
    """Draw a ring, or the strip with these (4, 2) corners, and the label, all white with a black edge."""
    for colour, width in (("black", 4), ("white", 2)):
        if strip is None:
            pen.circle(centre, _RING_PX + width / 2 - 1, outline=colour, width=width)
        else:  # the first side is drawn again, so that every corner is joined
            pen.line(strip[[0, 1, 2, 3, 0, 1]].ravel().tolist(), colour, width, joint="curve")
    beside = centre[0] + _RING_PX + 4, centre[1]
    pen.text(beside, " ".join(label.split()), anchor="lm", stroke_width=2, stroke_fill="black")


def _draw_caption(pen: ImageDraw.ImageDraw, overlay: Map, spec: MapSpec) -> None:
    provisional = overlay.name.startswith("dce.") and not overlay.final and not spec.is_picture
    title = f"{overlay.name} at {overlay.time:.1f} s" + (", provisional" if provisional else "")
    pen.text((_MARGIN_PX, _MARGIN_PX), title)
    warning = "SIMULATED MODEL: not for patients" if overlay.simulated else "For research use only"
    colour = "orange" if overlay.simulated else "silver"
    pen.text((_WIDTH_PX - _MARGIN_PX, _MARGIN_PX), warning, colour, anchor="ra")


def _draw_scale_bar(pen: ImageDraw.ImageDraw, pixel_mm: float, top: int) -> None:
    length_mm = _SCALE_BAR_MM if _SCALE_BAR_MM / pixel_mm < _WIDTH_PX / 3 else 1
    right = _WIDTH_PX - _MARGIN_PX
    pen.line((right - length_mm / pixel_mm, top, right, top), width=3)
    pen.text((right, top + 12), f"{length_mm} mm", anchor="ra")


def _label_colour_bar(pen: ImageDraw.ImageDraw, spec: MapSpec, ends: tuple[float, float], top: int) -> None:
    """Write the names of the classes, or else the values at the bar's ends and their unit."""
    left, right = _MARGIN_PX, _MARGIN_PX + _COLOUR_BAR_PX
    if spec.name == "rf.class":
        width = _COLOUR_BAR_PX / len(_CLASS_COLOURS)
        labels = [(left + (at + 0.5) * width, each, "ma") for at, each in enumerate(_CLASS_COLOURS)]
    else:
        low, high = (f"{value:.3g}" for value in ends)
        labels = [(left, low, "la"), ((left + right) / 2, spec.unit, "ma"), (right, high, "ra")]
    for x, label, anchor in labels:
        pen.text((x, top), label, anchor=anchor)


@lru_cache(maxsize=2)  # many maps are drawn over one picture
def within_fan(shown: Map) -> Map:
    """Black out the contrast picture beyond its fan. No other map comes from the scanner's screen."""
    if shown.name != "dce.picture":
        return shown
    spacing_mm = np.linalg.norm(shown.index_to_world[:3, :2], axis=0)
    return replace(shown, pixels=shown.pixels * exported_fan(shown.pixels, spacing_mm))
