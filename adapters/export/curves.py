"""The mean contrast curves of regions, as the two tables that `analyze --region` writes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sonograde.adapters.sheets.table import OutputTable
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.streamer.results import RegionCurve, Row

CURVE_TABLES = ("curves.csv", "regions.csv")
KEY_COLUMNS = ("case", "bolus", "region")
_PARAMETERS = (*(name for name in PARAMETERS if name not in ("rho", "r", "grey")), "r2")
"""The others compare a pixel with its neighbours, or come from the B-mode."""


@dataclass(frozen=True, eq=False)
class MeasuredRegion:
    """One region's curve in one bolus."""

    case: int
    region: int
    """The region's value in the mask."""
    curve: RegionCurve

    @property
    def key(self) -> tuple[int, int, int]:
        """The cells of `KEY_COLUMNS`."""
        return self.case, self.curve.bolus_number, self.region

    def summary(self) -> str:
        """The region in one line."""
        units, found = {"pt": " s", "mu": " s", "kappa": " /s", "r2": ""}, self.curve.parameters
        notes = [f"{name} {found[name]:.3g}{unit}" for name, unit in units.items() if name in found]
        return f"Region {self.region}, {self.curve.area_mm2:.0f} mm², bolus {self.curve.bolus_number}: " + (
            ", ".join(notes) or "its curve does not have the shape of a bolus"
        )


def curve_tables(regions: Collection[MeasuredRegion]) -> dict[str, OutputTable]:
    """Return `curves`, with a row for each point of each region's curve, and `regions`, with their fits."""
    fits = [
        _keys(each)
        | {"area_mm2": each.curve.area_mm2, "fit_end_s": each.curve.fit_end_s, **each.curve.parameters}
        for each in regions
    ]
    points = [row for each in regions for row in _points(each)]
    return {
        "curves": OutputTable((*KEY_COLUMNS, "time_s", "measured_db", "fitted_db"), points),
        "regions": OutputTable((*KEY_COLUMNS, "area_mm2", "fit_end_s", *_PARAMETERS), fits),
    }


def _keys(region: MeasuredRegion) -> Row:
    return dict(zip(KEY_COLUMNS, region.key, strict=True))


def _points(region: MeasuredRegion) -> Iterator[Row]:
    curve = region.curve
    fitted = [None] * len(curve.times_s) if curve.fitted_db is None else curve.fitted_db.tolist()
    for time_s, measured, fit in zip(curve.times_s.tolist(), curve.measured_db.tolist(), fitted, strict=True):
        yield _keys(region) | {"time_s": time_s, "measured_db": measured, "fitted_db": fit}
