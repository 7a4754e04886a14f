"""npz, NIfTI and MATLAB files."""

import tracemalloc

import nibabel
import numpy as np
import pytest
import scipy.io

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.scanner_files import echoes, pictures, read_frames, site, write_mat73, write_nifti

TIMES = 7 + np.arange(5) * 0.05
DCE = site(dce={"spacing_mm": 0.3})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "frames", [echoes(), echoes().astype(">f4"), np.asfortranarray(echoes()), pictures(5, (8, 9, 3))]
)
def test_npz_gives_its_frames_in_native_order(tmp_path, save, frames):
    save(tmp_path / "a.npz", frames=frames, times=TIMES)
    read, times = read_frames(tmp_path / "a.npz", calibrated=False)
    assert np.array_equal(read, frames) and np.array_equal(times, TIMES)
    assert all(
        event.pixels.dtype.isnative and event.pixels.flags.c_contiguous
        for event in open_source(tmp_path / "a.npz", calibrated=False).events()
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_is_never_loaded_whole(tmp_path, save):
    save(tmp_path / "a.npz", frames=np.zeros((1000, 200, 300), np.uint8), times=np.arange(1000) / 25)
    source = open_source(tmp_path / "a.npz", DCE)
    tracemalloc.start()
    count = sum(1 for _ in source.events())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000 and peak < 1000 * 200 * 300 / 10


def test_complex_frames_become_interleaved_iq_whatever_the_site_says(tmp_path):
    frames = echoes() + 1j * echoes(seed=1)
    np.savez(tmp_path / "a.npz", frames=frames, times=TIMES)
    real_site = site(rf={"samples": "real"})
    read, _ = read_frames(tmp_path / "a.npz", real_site)
    assert np.array_equal(read[..., ::2] + 1j * read[..., 1::2], frames)
    assert open_source(tmp_path / "a.npz", real_site).site.rf.samples == "iq_interleaved"


def test_a_flipped_byte_in_an_npz_fails_its_checksum(tmp_path):
    np.savez(tmp_path / "a.npz", frames=echoes(), times=TIMES)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[1000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        read_frames(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"rf": echoes()}, "no array called `frames`"),
        ({"frames": echoes(), "times": TIMES[:4]}, "5 frames but 4 values"),
        ({"frames": echoes(), "times": TIMES.astype(str)}, "`times`"),
        ({"frames": echoes(), "times": TIMES.astype(object)}, "plain numbers"),
        ({"frames": echoes().astype(object)}, "not plain numbers"),
        ({"frames": echoes()[:0]}, "no pictures"),
        ({"frames": np.arange(9)}, "frames, rows, columns"),
        ({"frames": np.zeros((2, 3, 4, 5))}, "frames, rows, columns"),
    ],
)
def test_a_wrong_npz_is_refused_with_its_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / "a.npz")


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_states_its_spacing_and_step(tmp_path, name, kind):
    path = write_nifti(tmp_path / name, pictures(), (200, 250), 40, ("micron", "msec"), kind)
    read, times = read_frames(path)
    assert np.array_equal(read, pictures()) and np.allclose(times, np.arange(5) * 0.04)
    assert open_source(path).site.dce.spacing_mm == (0.2, 0.25)


def test_nifti_values_are_scaled(tmp_path):
    image = nibabel.load(write_nifti(tmp_path / "a.nii", pictures() * 0.5 + 3))
    image.set_data_dtype(np.int16)
    nibabel.save(image, tmp_path / "b.nii")
    assert np.allclose(read_frames(tmp_path / "b.nii", DCE)[0], pictures() * 0.5 + 3, atol=0.01)


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ({"spacing": (1, 1)}, "spacing_mm"),
        ({"step": 1}, "frame_rate_hz"),
        ({"step": 40, "units": ("mm", None)}, "frame_rate_hz"),
    ],
)
def test_a_nifti_default_is_not_taken_for_a_measurement(tmp_path, options, setting):
    with pytest.raises(InputError, match=setting):
        open_source(write_nifti(tmp_path / "a.nii", pictures(), **options))


def test_a_series_of_volumes_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.zeros((8, 8, 4, 5), np.uint8), np.eye(4)), tmp_path / "a.nii")
    with pytest.raises(InputError, match="volumes"):
        open_source(tmp_path / "a.nii")


@pytest.fixture(params=["5", "7", "7.3"])
def save_mat(request, tmp_path):
    def save(**arrays):
        if request.param == "7.3":
            return write_mat73(tmp_path / "a.mat", **arrays)
        scipy.io.savemat(
            tmp_path / "a.mat",
            arrays | {"patient": "Doe", "notes": {"a": 1}},
            do_compression=request.param == "7",
        )
        return tmp_path / "a.mat"

    return save


@pytest.mark.parametrize("frames", [pictures(5, (7, 9)), pictures(5, (9, 7, 3))])
def test_matlab_frames_may_come_first_or_last(save_mat, frames):
    for arrays in ({"frames": frames, "times": TIMES}, {"cine": np.moveaxis(frames, 0, -1), "t": TIMES}):
        read, times = read_frames(save_mat(**arrays), DCE)
        assert np.array_equal(read, frames) and np.array_equal(times, TIMES)


def test_matlab_iq_with_a_line_in_each_column_is_turned(save_mat):
    frames = echoes() + 1j * echoes(seed=1)
    read, _ = read_frames(save_mat(iq=frames.T, times=TIMES))
    assert np.array_equal(read[..., ::2] + 1j * read[..., 1::2], frames)


def test_a_single_matlab_frame_needs_no_times(save_mat):
    assert np.array_equal(read_frames(save_mat(rf=echoes()[0]))[0], echoes()[:1])


def test_two_matlab_arrays_are_not_chosen_between(save_mat):
    with pytest.raises(InputError, match="2 numeric arrays"):
        open_source(save_mat(contrast=pictures(), bmode=pictures()))


def test_frame_numbers_are_not_taken_for_seconds(tmp_path):
    np.savez(tmp_path / "a.npz", frames=pictures(), times=np.arange(5))
    with pytest.raises(InputError, match="frame numbers"):
        open_source(tmp_path / "a.npz", DCE)


def test_a_wrong_type_tag_in_a_matlab_file_is_refused(tmp_path):
    """`scipy.io.loadmat` ends the process with a segmentation fault on this file."""
    scipy.io.savemat(tmp_path / "a.mat", {"frames": np.ones((4, 4, 3), np.uint8)})
    data = bytearray((tmp_path / "a.mat").read_bytes())
    data[192] ^= 0xFF
    (tmp_path / "a.mat").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        open_source(tmp_path / "a.mat", DCE)
