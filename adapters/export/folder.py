"""Writes a run's findings to a folder: maps for 3D Slicer, their pictures, and tables."""

from pathlib import Path

import nrrd
import numpy as np

from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.picture import overlay_png, unit_normal, within_fan
from sonograde.adapters.export.staging import staged
from sonograde.adapters.export.tables import FIRST_COLUMNS, TABLES, write_tables
from sonograde.models.errors import InputError
from sonograde.streamer.results import Map, as_fields


def check_folder(folder: Path) -> None:
    """Refuse, before any long work, a folder in which a table of the user's own would be replaced."""
    if folder.is_file():
        raise InputError(f"--out names a folder, and {folder} is a file.")
    for table in (folder / name for name in TABLES):
        if table.is_file() and not table.read_bytes().startswith(",".join(FIRST_COLUMNS).encode()):
            raise InputError(
                f"{table} is not as `analyze` writes it, and would be replaced. Name another --out."
            )


def export(analysis: RunFindings, folder: Path) -> None:
    """Write the maps, their pictures and the tables, in place of those of an earlier run."""
    with staged(folder) as staging:
        for name, each in analysis.maps.items():
            write_nrrd(staging / f"{name}.nrrd", within_fan(each))
            picture = overlay_png(
                each, analysis.pictures[name], analysis.markers[name], methods=analysis.methods
            )
            (staging / f"{name}.png").write_bytes(picture)
        write_tables(staging, analysis.cases.values())
        for name in TABLES:
            (folder / name).unlink(missing_ok=True)
        for spec in (spec for method in analysis.methods for spec in method.maps):
            for suffix in ("nrrd", "png"):  # another file's map must not pass for this one's
                (folder / f"{spec.name}.{suffix}").unlink(missing_ok=True)


def write_nrrd(path: Path, shown: Map) -> None:
    """Write a map as a volume of one slice, since only a volume carries a whole world matrix."""
    matrix, fields = unit_normal(shown), as_fields(shown)
    header = {
        "space": "right-anterior-superior",
        "space directions": matrix[:3, :3].T,
        "space origin": matrix[:3, 3],
        "space units": ["mm"] * 3,
        "kinds": ["domain"] * 3,
        "encoding": "gzip",
    }
    notes = {
        key: str(fields[key]).lower()
        for key in ("time", "final", "arrival_time", "model", "simulated")
        if key in fields
    }
    nrrd.write(str(path), shown.pixels[np.newaxis], header | notes, index_order="C", compression_level=1)
