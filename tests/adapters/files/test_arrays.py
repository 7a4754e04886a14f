"""numpy, NIfTI, MATLAB, HDF5, TIFF and GIF files."""

import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.scanner_files import (
    cell,
    echoes,
    pictures,
    read_frames,
    site,
    write_gif,
    write_hdf5,
    write_mat73,
    write_nifti,
)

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
        ({"gain": np.arange(9)}, "no array that could be frames"),
        ({"frames": echoes(), "times": TIMES[:4]}, "5 frames but 4 values"),
        ({"frames": echoes(), "times": TIMES.astype(str)}, "`times`"),
        ({"frames": echoes(), "times": TIMES.astype(object)}, "plain numbers"),
        ({"frames": echoes().astype(object)}, "not plain numbers"),
        ({"frames": echoes()[:0]}, "no pictures"),
        ({"frames": np.arange(9)}, "frames, rows, columns"),
        ({"frames": np.zeros((2, 6, 7, 5))}, "frames, rows, columns"),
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
    assert np.allclose(
        read_frames(tmp_path / "b.nii", site(dce={"values": "grey"}))[0], pictures() * 0.5 + 3, atol=0.01
    )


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
    path = save_mat(scan={"contrast": pictures(), "bmode": pictures(seed=1), "times": TIMES})
    with pytest.raises(InputError, match=r'2 numeric arrays.*"scan.contrast".*`variable`'):
        open_source(path, DCE)
    for name in ("scan.contrast", "contrast"):
        assert np.array_equal(
            read_frames(path, site(dce={"spacing_mm": 0.3, "variable": name}))[0], pictures()
        )
    with pytest.raises(InputError, match=r'0 arrays called .ceus.*"scan.bmode"'):
        open_source(path, site(dce={"variable": "ceus"}))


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


def test_a_cine_in_a_struct_is_preferred_to_a_region_beside_it(save_mat):
    path = save_mat(roi=pictures()[0], data={"cine": np.moveaxis(pictures(), 0, -1), "times": TIMES})
    read, times = read_frames(path, DCE)
    assert np.array_equal(read, pictures()) and np.array_equal(times, TIMES)


@pytest.mark.parametrize("frames", [pictures(12), pictures(12, (12, 16, 3))])
def test_a_cell_for_each_frame_is_one_cine(save_mat, frames):
    read, _ = read_frames(save_mat(movie=cell(*frames)), site(dce={"spacing_mm": 0.3, "frame_rate_hz": 4}))
    assert np.array_equal(read, frames)


@pytest.mark.parametrize("frames", [pictures(12), pictures(12, (12, 16, 3))])
def test_numbered_fields_are_read_in_the_order_of_their_numbers(save_mat, frames, monkeypatch):
    monkeypatch.setattr("sonograde.adapters.files.mat5._BATCH_SAMPLES", 5 * frames[0].size)
    fields = {f"frame{number}": frames[number] for number in np.random.default_rng(0).permutation(12)}
    read, _ = read_frames(save_mat(movie=fields), site(dce={"spacing_mm": 0.3, "frame_rate_hz": 4}))
    assert np.array_equal(read, frames)


def test_verasonics_iq_is_found_in_its_cells_whether_whole_or_in_parts(save_mat):
    frames = echoes(20, (8, 64)) + 1j * echoes(20, (8, 64), seed=1)
    saved = frames.T[:, :, None, None]
    for arrays in ({"IQData": cell(saved)}, {"IData": cell(saved.real), "QData": cell(saved.imag)}):
        read, _ = read_frames(save_mat(**arrays), site(rf={"frame_rate_hz": 20}))
        assert np.array_equal(read[..., ::2] + 1j * read[..., 1::2], frames)


def test_pages_of_frames_and_an_axis_of_i_and_q_are_named_by_the_site(save_mat):
    frames = echoes(30, (8, 64, 2))
    path = save_mat(iq=frames.reshape(5, 6, 8, 64, 2).T)
    with pytest.raises(InputError, match="`axes"):
        open_source(path, site(rf={"frame_rate_hz": 20}))
    named = site(rf={"frame_rate_hz": 20, "axes": ["iq", "samples", "lines", "frames", "frames"]})
    assert np.array_equal(read_frames(path, named)[0], frames.reshape(30, 8, 128))
    with pytest.raises(InputError, match="`axes` does not fit"):
        open_source(path, site(rf={"axes": ["samples", "lines", "frames"]}))


def test_a_matlab_frame_axis_that_is_in_doubt_is_never_guessed(save_mat):
    frames, given = pictures(60, (24, 32)), {"spacing_mm": 0.3, "frame_rate_hz": 4}
    with pytest.raises(InputError, match=r'`axes = \["frames", "rows", "columns"\]` for 60 frames'):
        open_source(save_mat(frames=frames), site(dce=given))
    named = site(dce=given | {"axes": ["frames", "rows", "columns"]})
    assert np.array_equal(read_frames(save_mat(frames=frames), named)[0], frames)
    assert np.array_equal(
        read_frames(save_mat(frames=np.moveaxis(frames, 0, -1)), site(dce=given))[0], frames
    )


def test_a_matlab_file_of_version_4_is_read(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"rf": echoes()[0].T}, format="4")
    assert np.array_equal(read_frames(tmp_path / "a.mat")[0], echoes()[:1])


def test_arrays_need_no_names_and_may_lie_in_groups(tmp_path):
    np.savez(tmp_path / "a.npz", TIMES, pictures())
    write_hdf5(tmp_path / "a.h5", **{"scan/cine": pictures(), "scan/t": TIMES, "gain": np.ones((4, 4))})
    for name in ("a.npz", "a.h5"):
        read, times = read_frames(tmp_path / name, DCE)
        assert np.array_equal(read, pictures()) and np.array_equal(times, TIMES)


def test_imagej_states_a_tiffs_interval_and_spacing(tmp_path):
    metadata = {"axes": "TYX", "finterval": 0.1, "unit": "mm"}
    tifffile.imwrite(tmp_path / "a.tif", pictures(), imagej=True, resolution=(5, 4), metadata=metadata)
    read, times = read_frames(tmp_path / "a.tif")
    assert np.array_equal(read, pictures()) and np.allclose(times, np.arange(5) / 10)
    assert open_source(tmp_path / "a.tif").site.dce.spacing_mm == (0.2, 0.25)


@pytest.mark.parametrize("frames", [pictures(), pictures(5, (12, 16, 3))])
def test_each_page_of_a_plain_tiff_is_a_frame(tmp_path, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression="tiff_lzw")
    assert np.array_equal(
        read_frames(tmp_path / "a.tif", site(dce={"spacing_mm": 1, "frame_rate_hz": 4}))[0], frames
    )


def test_the_channels_of_a_tiff_are_not_taken_for_frames(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pictures(5, (2, 12, 16)), imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(InputError, match="5 × 2 × 12 × 16"):
        open_source(tmp_path / "a.tif", DCE)


def test_a_gif_is_timed_by_its_delays(tmp_path):
    read, times = read_frames(write_gif(tmp_path / "a.gif", pictures(), [100, 100, 200, 100, 100]), DCE)
    assert np.array_equal(read[..., 1], pictures()) and np.allclose(times, [0, 0.1, 0.2, 0.4, 0.5])
