"""Targets and surfaces from files: those that 3D Slicer's own libraries write, tables, and damaged ones."""

import gzip
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from sonograde.adapters.anatomy import surfaces
from sonograde.adapters.anatomy.files import UnstatedAxesError, read_anatomy, read_anatomy_files
from sonograde.models.errors import InputError
from sonograde.streamer.events import Target
from sonograde.streamer.transforms import apply, to_plane
from support.anatomy import ball, stl
from support.room import TRACKED, Room, rigid, settings

POSE, REGISTRATION = rigid((20, -35, 50), (30, -12, 7)), rigid((-15, 10, 100), (-20, 5, 40))
IN_IMAGE = np.array([0.5, 20, 1])
IN_MR = apply(np.linalg.inv(REGISTRATION) @ POSE, IN_IMAGE)
GRID = rigid((10, 20, -30), (0, 0, 0)) @ np.diag([-0.5, 0.6, 1.5, 1])
GRID[:3, 3] = IN_MR - GRID[:3, :3] @ (30, 24, 10)
"""An oblique, mirrored volume of 56 × 50 × 20 voxels, with the lesion at the centre of one."""


def within(radius_mm):
    """(slices, rows, columns), as VTK holds a volume."""
    indices = np.moveaxis(np.indices((20, 50, 56)), 0, -1)[..., ::-1]
    return (np.linalg.norm(apply(GRID, indices) - IN_MR, axis=-1) < radius_mm).astype(np.uint8)


@pytest.fixture(scope="module")
def slicer_files(tmp_path_factory):
    import slicer
    import vtk
    from vtk.util.numpy_support import numpy_to_vtk

    folder, scene = tmp_path_factory.mktemp("slicer"), slicer.vtkMRMLScene()

    def save(node, storage, name, axes=None):
        scene.AddNode(node)
        scene.AddNode(storage)
        if axes:
            storage.SetCoordinateSystem(getattr(slicer.vtkMRMLStorageNode, f"CoordinateSystem{axes}"))
        storage.SetFileName(str(folder / name))
        assert storage.WriteData(node)

    def filled(image, voxels):
        image.SetDimensions(voxels.shape[::-1])
        image.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel(), deep=True))
        return image

    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(GRID.ravel())
    for axes in ("LPS", "RAS"):
        (folder / axes).mkdir()
        for storage, suffix in (("Json", "mrk.json"), ("", "fcsv")):
            points = slicer.vtkMRMLMarkupsFiducialNode()
            points.AddControlPoint(IN_MR.tolist(), "T")
            points.UnsetNthControlPointPosition(points.AddControlPoint([1, 2, 3], "not placed"))
            save(
                points,
                getattr(
                    slicer,
                    f"vtkMRMLMarkupsFiducial{storage}StorageNode",
                    slicer.vtkMRMLMarkupsJsonStorageNode,
                )(),
                f"{axes}/T.{suffix}",
                axes,
            )
        sphere, model = vtk.vtkSphereSource(), slicer.vtkMRMLModelNode()
        sphere.SetCenter(*IN_MR)
        sphere.SetRadius(4)
        sphere.SetThetaResolution(32)
        sphere.SetPhiResolution(32)
        sphere.Update()
        model.SetAndObservePolyData(sphere.GetOutput())
        save(model, slicer.vtkMRMLModelStorageNode(), f"{axes}/T.stl", axes)
    for name in ("T.nrrd", "T.nii.gz"):
        volume = slicer.vtkMRMLLabelMapVolumeNode()
        volume.SetAndObserveImageData(filled(vtk.vtkImageData(), within(4)))
        volume.SetIJKToRASMatrix(matrix)
        save(volume, slicer.vtkMRMLVolumeArchetypeStorageNode(), name)
    segmentation = slicer.vtkMRMLSegmentationNode()
    scene.AddNode(segmentation)
    for name, radius_mm in (("Prostate", 11), ("T MRI high", 4)):
        image = filled(slicer.vtkOrientedImageData(), within(radius_mm))
        image.SetImageToWorldMatrix(matrix)
        segmentation.AddSegmentFromBinaryLabelmapRepresentation(image, name)
    save(segmentation, slicer.vtkMRMLSegmentationStorageNode(), "case.seg.nrrd")
    return folder


@pytest.mark.parametrize(
    "name",
    [
        *(f"{axes}/T.{suffix}" for axes in ("LPS", "RAS") for suffix in ("mrk.json", "fcsv", "stl")),
        *("T.nrrd", "T.nii.gz", "case.seg.nrrd"),
    ],
)
def test_slicers_files_load_in_the_right_place_under_an_oblique_pose_and_a_registration(slicer_files, name):
    room = Room(settings("MR", **TRACKED))
    room.pose(REGISTRATION, "MR", time=0)
    (event,) = read_anatomy_files([slicer_files / name])
    room.push(replace(event, arrival=room.now))
    room.scan(2, before=lambda: room.pose(POSE))
    room.note(room.engine.make_maps())
    (target,) = room.state.get("scene").targets
    assert np.linalg.norm(to_plane(POSE, target.position_mm) - IN_IMAGE) < 0.01
    assert room.grade.plane_offset_mm == pytest.approx(1, abs=0.01)
    shown = room.state.get("outlines", "rf.bmode")
    expected = {"fcsv": [], "mrk.json": [], "seg.nrrd": [11, 4]}.get(name.partition(".")[2], [4])
    for outline, radius_mm in zip(shown.outlines if shown else (), expected, strict=True):
        radii = np.linalg.norm(to_plane(POSE, outline.points_mm) - IN_IMAGE, axis=1)
        assert radii == pytest.approx(radius_mm, abs=0.1 if name.endswith("stl") else 0.75)  # half a slice
    assert target.mri == ("high" if name == "case.seg.nrrd" else None)


@pytest.mark.parametrize("name", ["LPS/T.mrk.json", "LPS/T.stl", "T.nrrd", "T.nii.gz", "case.seg.nrrd"])
def test_a_file_that_is_cut_short_is_refused_by_name(slicer_files, name):
    data = (slicer_files / name).read_bytes()
    for size in (0, 40, len(data) // 2, len(data) - 20):
        with pytest.raises(InputError, match=name):
            read_anatomy(name, data[:size])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "name,r,a,s,mri\nT,1.5,-2,3,high"),
        ("t.csv", "Targets\n\nLabel;L (mm);P (mm);S (mm);MRI\nT;-1,5;2;3;PI-RADS 4\n"),
        ("t.csv", "label,l,p,s,defined\nT\xa0MRI high\0,-1.5,2,3,1\nU,0,0,0,0"),
        ("t.csv", "target,x_mm,y_mm,z_mm,axes,mri\nT,-1.5,2,3,lps,High"),
        ("t.fcsv", "# CoordinateSystem = 0\nid1,1.5,-2,3,0,0,0,1,1,1,0,T MRI high,,"),
        ("t.fcsv", "# CoordinateSystem = 1\nid1,-1.5,2,3,0,0,0,1,1,1,0,T MRI high,,"),
    ],
)
def test_what_a_file_states_of_its_axes_wins(name, text):
    for axes in (None, "LPS", "RAS"):
        assert read_anatomy(name, text.encode(), axes=axes).targets == (Target("T", (1.5, -2, 3), "high"),)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", b"name,x,y,z\nT,1,2,3"),
        ("t.fcsv", b"id1,1,2,3,0,0,0,1,1,1,0,T,,"),
        ("t.json", b'{"markups": [{"type": "Fiducial", "controlPoints": [{"position": [1, 2, 3]}]}]}'),
        ("t.stl", stl(ball((1, 2, 3), 2, 1), axes=None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_states_no_axes_needs_the_users_word(name, data):
    with pytest.raises(UnstatedAxesError):
        read_anatomy(name, data)
    room = Room()
    room.push(read_anatomy(name, data, axes="LPS"))
    assert room.state.get("scene").targets[0].position_mm == pytest.approx((-1, -2, 3))


def nifti(voxels, affine=GRID):
    return nibabel.Nifti1Image(voxels, affine).to_bytes()


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("t.csv", b"name,r,a,s\nT,1,2,x", "row 2: `s`"),
        ("t.csv", b"name,r,a,s\nT,1,5,2,3", "more cells"),
        ("t.csv", b"name,r,a,s\nT,1,2,3\nTotal,1,2,3", "row 3 sums up"),
        ("t.csv", b"name,r,a,s\n", "no placed point"),
        ("t.csv", b"name,r,a,s\n" + b"T,1,2,3\n" * 51, "limit of 50"),
        ("t.csv", b"name,r,a,s\n" + b"T,1,2,3\n" * 200_000, "1 MiB"),
        ("t.fcsv", b"# CoordinateSystem = 2\nid1,1,2,3,0,0,0,1,1,1,0,T,,", "IJK"),
        ("t.fcsv", b"# CoordinateSystem = LPS\nid1,1,2,3", "cut short"),
        (
            "t.stl",
            stl(replace(ball((0, 0, 0), 5, 1), triangles=ball((0, 0, 0), 5, 1).triangles[1:])),
            "closed",
        ),
        ("t.stl", stl(ball((0, 0, 0), 5, 1))[:-6] + b"\0\0\x80\x7f\0\0", "usable number"),
        ("t.stl", bytes(80) + (250_001).to_bytes(4, "little") + bytes(50 * 250_001), "limit"),
        ("t.nii", nifti(within(4), None), "where its voxels lie"),
        ("t.nii", nifti(within(4) * np.float32(0.5)), "is an image"),
        ("t.nii", nifti(within(0)), "no labelled voxel"),
        ("t.nii", nifti(np.indices((50, 50, 50), np.uint8).sum(axis=0, dtype=np.uint8) % 2), "limit"),
        ("t.nrrd", b"NRRD0004\nencoding: raw\ndata file: other.raw\n\n", "its own voxels"),
        ("t.obj", b"", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_oversized_file_is_refused_with_its_cause(name, data, words):
    with pytest.raises(InputError, match=words):
        read_anatomy(name, data)


def test_a_segmentation_is_not_unpacked_past_the_limit(monkeypatch):
    monkeypatch.setattr(surfaces, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacks to over"):
        read_anatomy("t.nii.gz", gzip.compress(nifti(within(4))))


def test_labels_are_lesions_each_and_the_gland_together():
    zones = nifti((within(4) + within(8)).T)
    assert [each.name for each in read_anatomy("zones.nii", zones).lesions] == ["zones 1", "zones 2"]
    whole = read_anatomy("zones.nii", zones, gland=True)
    assert (whole.lesions, np.linalg.norm(whole.gland.vertices_mm - IN_MR, axis=1).min() > 7) == ((), True)
