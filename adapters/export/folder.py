"""Writes a run's findings to a folder: maps, volumes and cores for 3D Slicer, pictures, and tables."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import nrrd
import numpy as np

from sonograde.adapters.export.curves import CURVE_TABLES, KEY_COLUMNS
from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.holds import Hold, HoldArchive, folder_names
from sonograde.adapters.export.markups import MARKUPS, is_ours, write_markups
from sonograde.adapters.export.picture import overlay_png, unit_normal, within_fan
from sonograde.adapters.export.record import SpatialRecord, centre_of
from sonograde.adapters.export.staging import staged
from sonograde.adapters.export.tables import FIRST_COLUMNS, TABLES, HoldName, write_tables
from sonograde.models.arrays import Array, Floats
from sonograde.models.compounding import compound, slab_bounds
from sonograde.models.errors import InputError
from sonograde.streamer.method import Method
from sonograde.streamer.results import Findings, Map, Point, Reading, as_fields

_HOLDS = "holds"

_TABLE_STARTS = {**dict.fromkeys(TABLES, FIRST_COLUMNS), **dict.fromkeys(CURVE_TABLES, KEY_COLUMNS)}
"""Each table's first columns, by which an earlier run's is told from a user's own file."""


def check_folder(folder: Path) -> None:
    """Refuse, before any long work, a folder in which a file of the user's own would be replaced."""
    if folder.is_file():
        raise InputError(f"--out names a folder, and {folder} is a file.")
    foreign = [
        table
        for name, columns in _TABLE_STARTS.items()
        if (table := folder / name).is_file()
        and not table.read_bytes().startswith(",".join(columns).encode())
    ]
    foreign += [each for each in [folder / MARKUPS] if each.is_file() and not is_ours(each)]
    foreign += [each for each in [folder / _HOLDS] if each.is_file()]
    if foreign:
        raise InputError(
            f"{foreign[0]} is not as `analyze` writes it, and would be replaced. Name another --out."
        )


def export(analysis: RunFindings, folder: Path) -> list[str]:
    """Write the maps, the 3-D record and the tables, in place of those of an earlier run.

    Returns a sentence for each part of the 3-D record that could not be given.
    """
    record = analysis.record
    with staged(folder) as staging:
        for name, each in analysis.maps.items():
            write_nrrd(staging / f"{name}.nrrd", within_fan(each))
            picture = overlay_png(
                each, analysis.pictures[name], analysis.markers[name], methods=analysis.methods
            )
            (staging / f"{name}.png").write_bytes(picture)
        hold_name = _write_holds(staging / _HOLDS, analysis)
        write_tables(staging, analysis.tables(hold_name))
        write_markups(staging / MARKUPS, record)
        notes = record.caveats() + _write_volumes(staging, record, analysis.methods)
        _remove_earlier_run(folder, analysis.methods)
    return notes


def _write_holds(folder: Path, analysis: RunFindings) -> HoldName:
    """Write each hold's maps, and a picture of its main one. Drawing every map would take far longer."""
    archives, taken = analysis.record.holds, set[str]()
    names: dict[Hold, str] = {}
    for case, archive in archives.items():
        findings = analysis.cases.get(case, Findings(case=case))
        named = folder_names(archive, findings, taken)
        names |= named
        markers = _core_markers(archive, findings)
        for hold, name in named.items():
            (folder / name).mkdir(parents=True)
            maps = {key: archive.map_of(hold, key) for key in hold.stored}
            for key, each in maps.items():
                write_nrrd(folder / name / f"{key}.nrrd", within_fan(each))
            if main := maps.get(hold.method.main_map or ""):
                picture = maps.get(hold.method.picture or "")
                png = overlay_png(main, picture, markers[hold], methods=analysis.methods)
                (folder / name / f"{main.name}.png").write_bytes(png)

    def hold_name(findings: Findings, reading: Reading | None) -> str | None:
        hold = archives[findings.case].hold_of(reading) if findings.case in archives else None
        return names[hold] if hold else None

    return hold_name


def _core_markers(archive: HoldArchive, findings: Findings) -> dict[Hold, list[tuple[str, Point]]]:
    """Return, for each hold, the target's name and the centre of every core that it stands for."""
    markers: dict[Hold, list[tuple[str, Point]]] = defaultdict(list)
    for core in findings.cores:
        if centre := centre_of(core):
            for hold in filter(None, map(archive.hold_of, (core.hold, core.perfusion))):
                markers[hold].append((core.target.name, centre))
    return markers


def _write_volumes(folder: Path, record: SpatialRecord, methods: tuple[Method, ...]) -> list[str]:
    """Write a volume for each method that has holds, and return why any other that ran has none."""
    notes = []
    for method in (each for each in methods if record.tracked and each.name in record.site.streams):
        maps = partial(record.main_maps, method)
        bounds = [
            box for _, each in maps() if (box := slab_bounds(each.pixels, unit_normal(each))) is not None
        ]
        if not bounds:
            notes.append(f"There is no {method.title} volume, since nothing was mapped as {method.main_map}.")
        elif volume := compound(((each.pixels, unit_normal(each)) for _, each in maps()), bounds):
            facts = {
                "map": method.main_map,
                "holds": len(bounds),
                "model": " ".join(sorted({each.model for _, each in maps() if each.model})),
                "simulated": any(each.simulated for _, each in maps()),
            }
            _write_voxels(folder / _volume_name(method), volume.values, volume.index_to_world, facts)
        else:
            notes.append(
                f"There is no {method.title} volume, since its planes lie too far apart for one gland."
            )
    return notes


def _volume_name(method: Method) -> str:
    return f"{method.name}.volume.nrrd"


def _remove_earlier_run(folder: Path, methods: tuple[Method, ...]) -> None:
    """Delete what `export` writes, so that another file's results cannot pass for this one's."""
    for name in (*_TABLE_STARTS, MARKUPS, *map(_volume_name, methods)):
        (folder / name).unlink(missing_ok=True)
    holds = [each for each in (folder / _HOLDS).glob("*") if each.is_dir() and not each.is_symlink()]
    specs = [spec for method in methods for spec in method.maps]
    for place, spec, suffix in product((folder, *holds), specs, ("nrrd", "png")):
        (place / f"{spec.name}.{suffix}").unlink(missing_ok=True)
    for place in (*holds, folder / _HOLDS):
        with suppress(OSError):  # it holds a file of the user's, or does not exist
            place.rmdir()


def write_nrrd(path: Path, shown: Map) -> None:
    """Write a map as a volume of one slice, since only a volume carries a whole world matrix."""
    fields = as_fields(shown)
    facts: dict[str, object] = {
        key: fields[key] for key in ("time", "final", "arrival_time", "model", "simulated") if key in fields
    }
    _write_voxels(path, shown.pixels[np.newaxis], unit_normal(shown), facts)


def _write_voxels(path: Path, voxels: Array, index_to_world: Floats, facts: Mapping[str, object]) -> None:
    header = {
        "space": "right-anterior-superior",
        "space directions": index_to_world[:3, :3].T,
        "space origin": index_to_world[:3, 3],
        "space units": ["mm"] * 3,
        "kinds": ["domain"] * 3,
        "encoding": "gzip",
    }
    notes = {key: str(value).lower() for key, value in facts.items()}
    nrrd.write(str(path), voxels, header | notes, index_order="C", compression_level=1)
