"""Draws a map in colour over its ultrasound picture, as a PNG with a legend and a scale bar.

Everything is placed in pixels of the PNG. The "canvas" is the part that shows the scan plane: it has square
pixels, and a caption above and a legend below it. matplotlib is imported only when something is drawn, so
that `serve` starts without it.
"""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.fan import exported_fan
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import Point
from sonograde.streamer.method import MapSpec, Method, spec_of
from sonograde.streamer.results import Map
from sonograde.streamer.stream import PLANE_TOLERANCE_MM
from sonograde.streamer.transforms import apply

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

_WIDTH_PX = 720
"""The PNG's width, and the length of the canvas's longer side."""
_CAPTION_PX = 34
_LEGEND_PX = 58
_MARGIN_PX = 10
_COLOUR_BAR_PX = 280
_DPI = 72
"""At this resolution a point, in which matplotlib measures lines and text, is one pixel."""
_OPACITY = 0.55
"""The opacity of a map over a picture, which leaves the anatomy visible."""
_RISK_COLOURS = ("#285adc", "#ebe146", "#dc1e1e")
_CLASS_COLOURS = {"benign": "#285adc", "other": "#5ac8dc", "G3": "#f5be32", "G4": "#dc1e1e"}
"""The colours of the values 1 to 4 of `rf.class`."""
_SCALE_BAR_MM = 10
_STRIP_MM = (2, 10)
"""The size of the graded strip, across the needle and along it."""
_TEXT: dict[str, Any] = {"color": "white", "fontsize": 14, "parse_math": False, "usetex": False}
"""A target's name is the user's text, so it is never parsed as a formula."""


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
    from matplotlib.figure import Figure

    spec = spec_of(overlay.name, methods)
    if picture is not None and not in_one_plane(overlay, picture):
        picture = None
    world_to_canvas, (columns, rows), pixel_mm = _canvas(picture or overlay)
    height = _CAPTION_PX + rows + _LEGEND_PX
    figure = Figure(figsize=(_WIDTH_PX / _DPI, height / _DPI), dpi=_DPI, facecolor="black")
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH_PX), ylim=(height, 0))
    left = (_WIDTH_PX - columns) // 2
    canvas = page.inset_axes(
        (left, _CAPTION_PX, columns, rows), transform=page.transData, xlim=(0, columns), ylim=(rows, 0)
    )
    for axes in (page, canvas):
        axes.set_axis_off()

    if picture:
        grey = within_fan(picture).pixels
        _show(canvas, grey, world_to_canvas @ unit_normal(picture), "bilinear", cmap="gray", vmin=0, vmax=255)
    if not spec.is_picture:
        colours, (low, high) = colour_map(overlay.name), value_range(overlay, spec)
        values = overlay.pixels.astype(float)
        known = values > 0 if overlay.name == "rf.class" else np.isfinite(values)
        rgba = colours((np.where(known, values, low) - low) / (high - low), bytes=True)
        rgba[..., 3] = known * round(255 * (_OPACITY if picture else 1))
        _show(canvas, rgba, world_to_canvas @ unit_normal(overlay), "nearest")
        _draw_legend(page, spec, colours, (low, high), top=height - _LEGEND_PX + 12)
    for label, position in targets:
        x, y, off_plane_mm = apply(world_to_canvas, position)
        if abs(off_plane_mm) <= PLANE_TOLERANCE_MM and 0 <= x < columns and 0 <= y < rows:
            strip = None if needle_angle_deg is None else _strip_corners(overlay, position, needle_angle_deg)
            _draw_target(canvas, label, (x, y), None if strip is None else apply(world_to_canvas, strip))
    _draw_caption(page, overlay, spec)
    _draw_scale_bar(page, pixel_mm, top=height - _LEGEND_PX + 18)
    return _as_png(figure)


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


def _show(axes: "Axes", pixels: Array, index_to_axes: Floats, interpolation: str, **style: Any) -> None:
    """Draw an image where a (4, 4) matrix puts its pixels, and leave the limits of the axes as they are."""
    from matplotlib.transforms import Affine2D

    in_plane = Affine2D(index_to_axes[np.ix_((0, 1, 3), (0, 1, 3))])
    axes.imshow(
        pixels,
        transform=in_plane + axes.transData,
        origin="upper",
        aspect="auto",
        interpolation=interpolation,
        **style,
    )


def _draw_target(canvas: "Axes", label: str, centre: tuple[float, float], strip: Floats | None) -> None:
    from matplotlib.patches import Circle, Polygon
    from matplotlib.patheffects import withStroke

    black_edge = [withStroke(linewidth=4, foreground="black")]
    outline = Circle(centre, 6) if strip is None else Polygon(strip[:, :2])
    outline.set(fill=False, edgecolor="white", linewidth=2, path_effects=black_edge)
    canvas.add_patch(outline)
    one_line = " ".join(label.split())
    canvas.text(centre[0] + 11, centre[1], one_line, va="center", path_effects=black_edge, **_TEXT)


def _draw_caption(page: "Axes", overlay: Map, spec: MapSpec) -> None:
    provisional = overlay.name.startswith("dce.") and not overlay.final and not spec.is_picture
    title = f"{overlay.name} at {overlay.time:.1f} s" + (", provisional" if provisional else "")
    page.text(_MARGIN_PX, _MARGIN_PX, title, va="top", **_TEXT)
    warning = "SIMULATED MODEL: not for patients" if overlay.simulated else "For research use only"
    style: dict[str, Any] = _TEXT | {"color": "orange" if overlay.simulated else "silver"}
    page.text(_WIDTH_PX - _MARGIN_PX, _MARGIN_PX, warning, ha="right", va="top", **style)


def _draw_scale_bar(page: "Axes", pixel_mm: float, top: int) -> None:
    length_mm = _SCALE_BAR_MM if _SCALE_BAR_MM / pixel_mm < _WIDTH_PX / 3 else 1
    right = _WIDTH_PX - _MARGIN_PX
    page.plot((right - length_mm / pixel_mm, right), (top, top), "white", linewidth=3, solid_capstyle="butt")
    page.text(right, top + 14, f"{length_mm} mm", ha="right", va="top", **_TEXT)


def _draw_legend(
    page: "Axes", spec: MapSpec, colours: "Colormap", ends: tuple[float, float], top: int
) -> None:
    """Draw the colour bar, with the names of the classes or else the values at its ends and their unit."""
    left, right = _MARGIN_PX, _MARGIN_PX + _COLOUR_BAR_PX
    bar = colours(np.linspace(0, 1, _COLOUR_BAR_PX)[np.newaxis], bytes=True)
    page.imshow(bar, extent=(left, right, top + 12, top), aspect="auto", interpolation="nearest")
    if spec.name == "rf.class":
        width = _COLOUR_BAR_PX / len(_CLASS_COLOURS)
        labels = [(left + (at + 0.5) * width, each, "center") for at, each in enumerate(_CLASS_COLOURS)]
    else:
        low, high = (f"{value:.3g}" for value in ends)
        labels = [(left, low, "left"), ((left + right) / 2, spec.unit, "center"), (right, high, "right")]
    for x, label, alignment in labels:
        page.text(x, top + 20, label, ha=alignment, va="top", **_TEXT)


def _as_png(figure: "Figure") -> bytes:
    """Render the figure as RGB. `savefig` would add an alpha channel."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    renderer = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        # A letter of a target's name that the font lacks is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        renderer.draw()  # type: ignore[no-untyped-call]
    png = io.BytesIO()
    rgba = np.asarray(renderer.buffer_rgba())  # type: ignore[no-untyped-call]
    Image.fromarray(rgba).convert("RGB").save(png, "PNG", compress_level=1)
    return png.getvalue()


@lru_cache(maxsize=2)  # many maps are drawn over one picture
def within_fan(shown: Map) -> Map:
    """Black out the contrast picture beyond its fan. No other map comes from the scanner's screen."""
    if shown.name != "dce.picture":
        return shown
    spacing_mm = np.linalg.norm(shown.index_to_world[:3, :2], axis=0)
    return replace(shown, pixels=shown.pixels * exported_fan(shown.pixels, spacing_mm))
