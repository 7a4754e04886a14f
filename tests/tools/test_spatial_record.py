"""A tracked biopsy, from its recording to the files that 3D Slicer's own readers load, and to its report."""

import heapq
import re
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy import ndimage

from sonograde.adapters.site import read_models
from sonograde.models.anatomy import Surface
from sonograde.streamer.events import Anatomy, CaseLabel, Lesion, Mark, Pose, Target, Targets
from sonograde.streamer.transforms import apply
from sonograde.tools.simulator import rf_patient
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Hold, RfScanner
from support.commands import rows_of, run
from support.recordings import SMALL, record
from support.room import rigid

pytestmark = pytest.mark.seconds(10)

RF, DCE = RfScanner.sector(48), DceScanner(128, 96, rate_hz=4)
REGISTRATION = rigid((140, 25, -60), (40, -90, 15))
CALIBRATION = rigid((5, -10, 90), (3, 40, -7))
NEEDLE_DEG = 20
SPOT = rf_patient.Lesion(0, 22, "4+4", radius_mm=5)
"""A cancer in the image. Each plane below has one of its own."""
PLANES = {
    "hit": rigid((12, -9, 8), (15, -22, 8)),
    "=missed": rigid((-10, 14, -6), (-12, -20, -9)),
    "bolus": rigid((0, 8, 0), (0, -24, -1)),
}
"""Each image plane in the patient."""
CORES = {"hit": (0, 22, 0), "=missed": (1, 9, 0)}
"""Each core's centre in its plane."""


def in_world(plane, point):
    return apply(REGISTRATION @ PLANES[plane], point)


def ellipsoid(radii_mm, centre_mm=(0, 0, 0)):
    ball = trimesh.creation.icosphere(3)
    return Surface(np.array(ball.vertices) * radii_mm + centre_mm, np.array(ball.faces))


def tracked(frames, plane):
    probe = REGISTRATION @ PLANES[plane] @ np.linalg.inv(CALIBRATION)
    for frame in frames:
        yield from (Pose(arrival=frame.arrival, device="Probe", time=frame.time, matrix=probe), frame)


def events():
    yield Pose(arrival=0, device="MR", time=0, matrix=REGISTRATION)
    yield CaseLabel(arrival=0, label="<b>P017</b>")
    lesion = Lesion("hit", ellipsoid(5, apply(PLANES["hit"], CORES["hit"])), "high")
    yield Anatomy(arrival=0, gland=ellipsoid((34, 24, 26)), lesions=(lesion,))
    # The list misses the plane by 1.5 mm, so a core that was put at its target would be found out.
    beside = apply(PLANES["=missed"], np.add(CORES["=missed"], (0, 0, 1.5)))
    yield Targets(arrival=0, targets=(Target("=missed", tuple(beside.tolist())),))
    for number, name in enumerate(CORES):
        frames = Hold(rf_patient.RfPatient(3, (SPOT,)), RF, number).events(5.6, 1 + 6 * number)
        mark = Mark(arrival=6.7 + 6 * number, what="core", target=name)
        yield from heapq.merge(tracked(frames, name), [mark], key=lambda event: event.arrival)
    yield from tracked(Bolus(DcePatient(2, (SPOT,)), DCE).events(75, 20), "bolus")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    site = replace(SMALL, rf=RF, dce=DCE).site(None)
    probe = {"pose": "Probe", "calibration": tuple(CALIBRATION.ravel().tolist())}
    site = site.model_copy(
        update={
            "registration": "MR",
            "rf": site.rf.model_copy(update=probe | {"needle_angle_deg": NEEDLE_DEG}),
            "dce": site.dce.model_copy(update=probe),
        }
    )
    (path,) = record(tmp_path_factory.mktemp("case"), site, read_models(site), events(), map_every=20)
    return path


@pytest.fixture(scope="module")
def out(recording):
    run("analyze", recording, "--out", recording.parent / "out")
    return recording.parent / "out"


def read_by_slicer(path, node_class, storage_class):
    import slicer

    scene, node, storage = (
        slicer.vtkMRMLScene(),
        getattr(slicer, node_class)(),
        getattr(slicer, storage_class)(),
    )
    scene.AddNode(node)
    scene.AddNode(storage)
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    return scene, node


def lesions_by_slicer(path):
    """The centre, in RAS, of each region above 0.5 that holds over 40 mm³, and the share that is unknown."""
    import vtk
    from vtk.util.numpy_support import vtk_to_numpy

    _scene, volume = read_by_slicer(path, "vtkMRMLScalarVolumeNode", "vtkMRMLVolumeArchetypeStorageNode")
    image, matrix = volume.GetImageData(), vtk.vtkMatrix4x4()
    values = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    volume.GetIJKToRASMatrix(matrix)
    labels, _ = ndimage.label(values > 0.5)
    large = np.flatnonzero(np.bincount(labels.ravel()) * np.prod(volume.GetSpacing()) > 40)[1:]
    centres = [
        matrix.MultiplyPoint([*np.argwhere(labels == each).mean(axis=0)[::-1], 1])[:3] for each in large
    ]
    return np.array(centres), np.isnan(values).mean()


@pytest.mark.parametrize(
    ("file", "planes"),
    [
        ("rf.volume.nrrd", list(CORES)),
        ("dce.volume.nrrd", ["bolus"]),
        ("holds/_missed/rf.malignancy.nrrd", ["=missed"]),
        ("holds/bolus-1/dce.malignancy.nrrd", ["bolus"]),
    ],
)
def test_slicer_finds_each_lesion_within_1_mm(out, file, planes):
    centres, unknown = lesions_by_slicer(out / file)
    errors_mm = [np.linalg.norm(centres - in_world(each, (0, 22, 0)), axis=1).min() for each in planes]
    assert len(centres) == len(planes) and max(errors_mm) < 1
    assert unknown > (0.8 if "volume" in file else 0)


def test_slicer_and_the_table_put_each_core_in_its_place_and_along_its_needle(out):
    _scene, points = read_by_slicer(
        out / "cores.mrk.json", "vtkMRMLMarkupsFiducialNode", "vtkMRMLMarkupsJsonStorageNode"
    )
    rows = rows_of(out / "cores.csv")
    assert points.GetNumberOfControlPoints() == len(rows) == 2
    along = np.sin(np.radians(NEEDLE_DEG)), np.cos(np.radians(NEEDLE_DEG)), 0
    for number, ((name, centre), row) in enumerate(zip(CORES.items(), rows, strict=True)):
        place, direction = in_world(name, centre), in_world(name, along) - in_world(name, (0, 0, 0))
        normal = [0.0] * 3
        points.GetNthControlPointNormal(number, normal)
        np.testing.assert_allclose(points.GetNthControlPointPositionWorld(number), place, atol=0.1)
        np.testing.assert_allclose([float(row[f"core_{axis}_mm"]) for axis in "xyz"], place, atol=0.1)
        np.testing.assert_allclose(normal, direction, atol=0.01)
        np.testing.assert_allclose([float(row[f"direction_{axis}"]) for axis in "xyz"], direction, atol=0.01)
        assert points.GetNthControlPointLabel(number).startswith(f"{number + 1} {name}: {row['grade']}")
    assert [(row["sextant"], row["hold"], row["grade"] == "benign") for row in rows] == [
        ("right base", "hit", False),
        ("left apex", "_missed", True),
    ]


def rows_in_page(html, marker):
    table = html[html.index(marker) :].partition("<tbody>")[2].partition("</tbody>")[0]
    return [" ".join(re.sub("<[^>]*>", " ", row).split()) for row in table.split("</tr>")[:-1]]


def test_the_report_has_the_views_the_missed_regions_the_label_and_the_pathology(recording, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(
        "patient,file,target,core,gleason,cancer_mm\n"
        f"a,{recording},'=missed,1,pending,\na,{recording},HIT,1,Gleason 8 (4+4),7\n"
        f"a,{recording},hit,2,3+3,\n"
        f"b,{__file__},hit,1,benign,\n"
    )
    run("report", recording, "--sheet", sheet, "--out", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    hit, missed = rows_in_page(html, 'class="summary')
    assert "right base" in hit and hit.endswith("4+4 , 7&nbsp;mm")
    assert "left apex" in missed and missed.endswith("pending")
    assert "Row 4 of the sheet (hit, core 2: 3+3) matches no marked core" in html and "Row 5" not in html
    assert "&lt;b&gt;P017&lt;/b&gt;" in html and 'class="views"' in html
    seen = {}
    for row in rows_in_page(html, 'id="unsampled"'):
        source, *centre = re.search(r"(RF|contrast) .* (-?\d+), (-?\d+), (-?\d+) mm", row).groups()
        seen[source] = np.array(centre, float)
    for source, plane in (("RF", "=missed"), ("contrast", "bolus")):
        np.testing.assert_allclose(seen.pop(source), apply(PLANES[plane], (0, 22, 0)), atol=1.5)
    assert len(rows_in_page(html, 'id="unsampled"')) == 2

    sheet.write_text(f"patient,file,target,gleason\nb,{__file__},hit,benign\n")
    assert (
        "No row" in run("report", recording, "--sheet", sheet, "--out", tmp_path / "b.html", status=2).stderr
    )
