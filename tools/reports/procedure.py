"""Writes the report of one procedure. It shows what the service showed at the time, not a new analysis."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sonograde.adapters.export.picture import overlay_png
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.sheets.pathology import CoreRow
from sonograde.models.dce.parameters import UNITS
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.models.risk import RISK
from sonograde.models.sampling import CORE_MM, REACH_MM
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.findings import latest_bolus, uncored
from sonograde.streamer.results import Core, Curve, Grade, Map, PlacedTarget, risk_words
from sonograde.tools.reports.gland_views import gland_views, region_letter
from sonograde.tools.reports.page import figure_uri, new_figure, png_uri, render_page
from sonograde.tools.reports.procedure_contents import ProcedureContents

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OVERLAYS = ("rf.malignancy", "rf.bmode", "dce.malignancy", "dce.pi")
"""The maps that may be drawn, in order of preference. Without a model there is no malignancy map."""
_PICTURES = {method.name: method.picture for method in METHODS if method.picture}
"""For each method, the map that its other maps are drawn over."""
_PARAMETER_NAMES = {
    "alpha": "Area, α",
    "mu": "Mean transit time, μ",
    "kappa": "Dispersion, κ",
    "lambda": "Péclet number, λ",
    "var": "Variance of transit time",
    "int": "Fitted interval",
    "rho": "Spectral coherence, ρ",
    "r": "Temporal correlation, r",
    "pi": "Peak intensity",
    "at": "Appearance time",
    "pt": "Peak time",
    "wit": "Wash-in time",
    "fwhm": "Width at half maximum",
    "grey": "B-mode grey level",
    "r2": "Fit quality, R²",
}


def write_report(recording: Recording, path: Path, sheet_rows: Sequence[CoreRow] = ()) -> None:
    """Write the report. `sheet_rows` are this recording's rows of a pathology sheet."""
    contents = ProcedureContents(recording)
    site = recording.site
    pathology = match_cores(sheet_rows, contents.findings.cores)
    regions = contents.record.unsampled_regions()
    views = gland_views(contents.record, regions)
    page = render_page(
        "procedure.html",
        recording=recording,
        contents=contents,
        record=contents.record,
        views=views and figure_uri(views),
        regions={region_letter(rank): group for rank, group in enumerate(regions)},
        mapped_planes=sum(1 for _ in contents.record.malignancy_maps()),
        reach_mm=REACH_MM,
        core_mm=CORE_MM,
        has_risk=any(folder.manifest.kind == RISK for _, folder in contents.models),
        risk_words=risk_words,
        has_sheet=bool(sheet_rows),
        pathology=pathology,
        unmatched_rows=[row for row in sheet_rows if row not in pathology.values()],
        uncored=uncored(contents.findings),
        latest_bolus=latest_bolus,
        simulated=site.simulated or any(folder.manifest.simulated for _, folder in contents.models),
        picture=_picture,
        spectrum=partial(_spectrum, site.rf.frame_rate_hz if site.rf else 0),
        curve=_curve,
        units=UNITS,
        parameter_names=_PARAMETER_NAMES,
    )
    path.write_text(page, encoding="utf-8")


def match_cores(rows: Sequence[CoreRow], cores: Sequence[Core]) -> dict[int, CoreRow]:
    """Return each core's row of the sheet, by the core's id. A name may differ in case if it stays unique."""
    names = {core.target.name for core in cores}
    ids = {(core.target.name, core.target_core): core.id for core in cores}
    matched: dict[int, CoreRow] = {}
    for row in rows:
        given = row.target or ""
        alike = [name for name in names if name.casefold() == given.casefold()]
        name = given if given in alike or len(alike) != 1 else alike[0]
        if (core_id := ids.get((name, row.core or 1))) is not None:
            matched.setdefault(core_id, row)
    return matched


def _picture(
    maps: dict[str, Map], target: PlacedTarget, needle_angle_deg: float | None
) -> tuple[str, str] | None:
    """Draw the preferred map with the target on it. Returns the map's name and a data URI."""
    name = next((name for name in _OVERLAYS if name in maps), None)
    if name is None:
        return None
    markers = [("", target.position_mm)] if target.position_mm else []
    under = maps.get(_PICTURES[maps[name].method])
    return name, png_uri(overlay_png(maps[name], under, markers, needle_angle_deg))


def _spectrum(rate_hz: float, grade: Grade) -> str:
    assert grade.spectrum is not None
    figure, axes = _plot(top=0.96)
    frequencies_hz = np.arange(1, len(grade.spectrum) + 1) * rate_hz / WINDOW
    axes.plot(frequencies_hz, 20 * np.log10(np.maximum(grade.spectrum, 1e-6)), marker=".", markersize=3)
    axes.set(xlabel="Frequency (Hz)", ylabel="Magnitude (dB)", xlim=(0, None))
    return figure_uri(figure)


def _curve(curve: Curve) -> str:
    figure, axes = _plot(top=0.86)
    axes.plot(curve.times_s, curve.measured_db, linewidth=0.8, label="Measured")
    if curve.fitted_db is not None:
        fitted = curve.times_s <= (np.inf if curve.fit_end_s is None else curve.fit_end_s)
        axes.plot(curve.times_s[fitted], curve.fitted_db[fitted], linewidth=1.8, label="Fit")
    if curve.fit_end_s is not None:
        axes.axvline(curve.fit_end_s, color="grey", linestyle=":", label="End of fit")
    axes.set(xlabel="Time (s)", ylabel="dB above baseline")
    figure.legend(loc="upper center", ncols=3)
    return figure_uri(figure)


def _plot(top: float) -> tuple["Figure", "Axes"]:
    """Make a small plot with fixed margins, since automatic layout takes longer than the drawing."""
    figure = new_figure(4.0, 2.1)
    figure.set_layout_engine(None)
    return figure, figure.add_axes((0.14, 0.21, 0.83, top - 0.21))
