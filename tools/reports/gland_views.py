"""Draws a case from three sides: the gland, its lesions, the cores, and the suspicious regions they missed.

Each view is a projection through the whole gland, laid out as a radiologist reads an MRI.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sonograde.adapters.export.record import SpatialRecord
from sonograde.models.anatomy import Surface
from sonograde.models.arrays import Floats
from sonograde.models.sampling import MappedRegion
from sonograde.streamer.findings import uncored
from sonograde.tools.reports.page import new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class View:
    """One side from which the patient is seen."""

    title: str
    axes: tuple[tuple[int, int, int], tuple[int, int, int]]
    """The directions, in RAS, of the page's right and of its top."""
    sides: tuple[str, str, str, str]
    """What lies at the left, the right, the bottom and the top."""

    def project(self, points_mm: Floats) -> Floats:
        """Take (..., 3) in the patient to (..., 2) on the page, in mm."""
        flat: Floats = points_mm @ np.transpose(self.axes)
        return flat


VIEWS = (
    View("From the front (coronal)", ((-1, 0, 0), (0, 0, 1)), ("Right", "Left", "Inferior", "Superior")),
    View(
        "From the left (sagittal)", ((0, -1, 0), (0, 0, 1)), ("Anterior", "Posterior", "Inferior", "Superior")
    ),
    View("From the feet (axial)", ((-1, 0, 0), (0, 1, 0)), ("Right", "Left", "Posterior", "Anterior")),
)
_GRADES = {
    None: ("No RF grade", "#777777", "X"),
    "benign": ("Benign", "#0072b2", "o"),
    "GS<=3+4": ("GS ≤ 3+4", "#e69f00", "^"),
    "cancer": ("Cancer, Gleason grade unknown", "#d55e00", "D"),
    "GS>=4+3": ("GS ≥ 4+3", "#8a1c00", "s"),
}
"""Each grade's words, colour and marker, in the order of drawing, so that a benign core never hides a
cancerous one. The markers tell the grades apart on a grey printer."""
_GLAND, _GLAND_EDGE, _LESION, _REGION = "#eef0f3", "#8b93a0", "#009e73", "#b0308a"
_MARGIN_MM = 9.0
"""Leaves room for the labels around what is drawn."""
_MOST_NAME_CHARS = 14
_LABEL_SHARE = 0.035
"""The height of a label, as a share of a view's side."""


def region_letter(rank: int) -> str:
    """Name the unsampled region of this rank, from 0: A to Z, and then A2 and so on."""
    return chr(ord("A") + rank % 26) + (str(rank // 26 + 1) if rank >= 26 else "")


def gland_views(record: SpatialRecord, regions: Sequence[Sequence[MappedRegion]]) -> "Figure | None":
    """Draw the three views and their legend, or return None if nothing has a place in the patient."""
    if not record.is_placed:
        return None
    gland, lesions = record.anatomy.gland, record.anatomy.lesions
    cores = [
        (str(core.number), ends, _GRADES.get(core.hold.grade if core.hold else None, _GRADES[None]))
        for core in record.findings.cores
        if (ends := record.core_ends(core)) is not None
    ]
    targets = [
        (
            target.name,
            np.array(target.listed_mm) if target.listed_mm else record.in_patient(target.position_mm),
        )
        for target in (found.target for found in uncored(record.findings) if not found.fate)
        if target.position_mm and target.source not in ("lesion", "guide")
    ]
    missed = [np.concatenate([each.points_mm for each in group]) for group in regions]
    surfaces = [each for each in (gland, *(lesion.surface for lesion in lesions)) if each]
    drawn = [*(each.vertices_mm for each in surfaces), *(ends for _, ends, _ in cores), *missed]
    drawn += [place[np.newaxis] for _, place in targets]
    if not drawn:
        return None
    low, high = (end(np.concatenate(drawn), axis=0) for end in (np.min, np.max))
    middle, side_mm = (low + high) / 2, float((high - low).max()) + 2 * _MARGIN_MM
    labels = [(number, ends.mean(axis=0), "black") for number, ends, _ in cores]
    labels += [(region_letter(rank), group[0].centre_mm, _REGION) for rank, group in enumerate(regions)]
    labels += [(each.name, each.surface.vertices_mm.mean(axis=0), "#00674b") for each in lesions]
    labels += [(name, place, "#555555") for name, place in targets]

    figure = new_figure(7.0, 7.0)
    figure.set_layout_engine(None)
    for view, corner in zip(VIEWS, ((0.01, 0.51), (0.52, 0.51), (0.01, 0.005)), strict=True):
        axes = figure.add_axes((*corner, 0.46, 0.46))
        _draw_frame(axes, view, view.project(middle), side_mm)
        if gland:
            _draw_shadow(axes, view, gland, facecolor="none", edgecolor=_GLAND_EDGE, linewidth=2)
            _draw_shadow(axes, view, gland, facecolor=_GLAND, edgecolor=_GLAND, linewidth=0.3)
            _draw_sextants(axes, view, gland)
        for lesion in lesions:
            _draw_shadow(axes, view, lesion.surface, facecolor=_LESION, alpha=0.3, linewidth=0)
        for points in missed:
            axes.plot(*view.project(points).T, ".", color=_REGION, markersize=2.5, markeredgewidth=0)
        for _, place in targets:
            axes.plot(*view.project(place), "+", color="#555555", markersize=8)
        for _, ends, (_, colour, marker) in sorted(
            cores, key=lambda core: [*_GRADES.values()].index(core[2])
        ):
            axes.plot(*view.project(ends).T, color=colour, linewidth=2)
            axes.plot(*view.project(ends.mean(axis=0)), marker, color=colour, markeredgecolor="white", ms=7)
        _draw_labels(axes, [(text, view.project(place), colour) for text, place, colour in labels], side_mm)
    shown = {"gland": bool(gland), "lesion": bool(lesions), "region": bool(missed), "target": bool(targets)}
    _draw_legend(figure, [style for _, _, style in cores], shown)
    return figure


def _draw_frame(axes: "Axes", view: View, middle_mm: Floats, side_mm: float) -> None:
    """Set the view's limits, and draw its title, the names of its sides and a scale bar."""
    (left, bottom), (right, top) = middle_mm - side_mm / 2, middle_mm + side_mm / 2
    axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    axes.set_title(view.title, fontsize=10, pad=4)
    axes.spines[:].set(visible=True, color="#c9ced6")
    places = ((0.025, 0.5, 90), (0.975, 0.5, -90), (0.5, 0.025, 0), (0.5, 0.975, 0))
    for side, (x, y, turn) in zip(view.sides, places, strict=True):
        axes.text(
            x, y, side, transform=axes.transAxes, ha="center", va="center", rotation=turn, color="#555d68"
        )
    x, y = left + 0.04 * side_mm, bottom + 0.03 * side_mm
    axes.plot((x, x + 10), (y, y), color="black", linewidth=2, solid_capstyle="butt")
    axes.text(x, y + 0.015 * side_mm, "10 mm", fontsize=8)


def _draw_shadow(axes: "Axes", view: View, surface: Surface, **style: Any) -> None:
    """Draw a surface's projection as one path, which is far quicker than a patch for each triangle."""
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    corners = view.project(surface.vertices_mm)[surface.triangles]
    # Triangles that are wound in opposite ways would cancel where they overlap.
    clockwise = np.linalg.det(corners[:, 1:] - corners[:, :1]) < 0
    corners[clockwise] = corners[clockwise, ::-1]
    axes.add_artist(
        PathPatch(Path.make_compound_path_from_polys(corners), joinstyle="round", zorder=1, **style)
    )


def _draw_sextants(axes: "Axes", view: View, gland: Surface) -> None:
    """Draw the midline and the thirds from apex to base, in the views that see them edge on."""
    flat = view.project(gland.vertices_mm)
    (left, bottom), (right, top) = flat.min(axis=0), flat.max(axis=0)
    style: dict[str, Any] = {"color": _GLAND_EDGE, "linewidth": 0.6, "linestyle": ":", "zorder": 1.5}
    if view.axes[0][0]:
        axes.plot([(left + right) / 2] * 2, (bottom, top), **style)
    if view.axes[1][2]:
        for share in (1 / 3, 2 / 3):
            axes.plot((left, right), [bottom + share * (top - bottom)] * 2, **style)


def _draw_labels(axes: "Axes", labels: Sequence[tuple[str, Floats, str]], side_mm: float) -> None:
    """Put each label at the nearest place to its point that no point or earlier label takes up."""
    from matplotlib.patheffects import withStroke

    height = _LABEL_SHARE * side_mm
    turns = np.exp(1j * np.radians([45, 135, -45, -135, 0, 180, 90, -90]))
    steps = np.outer((1, 2, 3, 4), turns).ravel()
    directions = np.column_stack([steps.real, steps.imag])
    centres, halves = [place for _, place, _ in labels], [np.full(2, 0.4 * height)] * len(labels)
    for name, place, colour in labels:
        text = " ".join(name.split())
        text = text if len(text) <= _MOST_NAME_CHARS else text[: _MOST_NAME_CHARS - 1] + "…"
        half = height * np.array([0.33 * len(text) + 0.1, 0.5])
        tried = place + directions * height + np.sign(directions.round(6)) * (half - 0.3 * height)
        overlaps = (np.abs(tried[:, None] - centres) < half + halves).all(axis=2).sum(axis=1)
        centre = tried[overlaps.argmin()]
        centres, halves = [*centres, centre], [*halves, half]
        axes.plot(*np.transpose([place, centre]), color=colour, linewidth=0.4, zorder=1.8)
        white_edge = [withStroke(linewidth=2.5, foreground="white")]
        axes.text(
            centre[0],
            centre[1],
            text,
            color=colour,
            fontsize=8,
            ha="center",
            va="center",
            path_effects=white_edge,
        )


def _draw_legend(figure: "Figure", grades: Sequence[tuple[str, str, str]], shown: dict[str, bool]) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    others = {
        "gland": Patch(facecolor=_GLAND, edgecolor=_GLAND_EDGE, label="Gland, with its sextants"),
        "lesion": Patch(facecolor=_LESION, alpha=0.3, label="Outlined lesion"),
        "region": Line2D([], [], color=_REGION, linestyle=":", linewidth=3, label="Suspicious, not sampled"),
        "target": Line2D([], [], color="#555555", marker="+", linestyle="", label="Target with no core"),
    }
    handles = [each for name, each in others.items() if shown[name]]
    handles += [
        Line2D(
            [], [], color=colour, marker=marker, markeredgecolor="white", ms=7, lw=2, label=f"Core: {words}"
        )
        for words, colour, marker in _GRADES.values()
        if (words, colour, marker) in grades
    ]
    figure.legend(handles=handles, loc="center left", bbox_to_anchor=(0.52, 0.24), fontsize=9, handlelength=3)
