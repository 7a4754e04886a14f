"""What a file leaves in doubt is either read rightly, or refused with the setting that settles it."""

import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import convert_color_space
from scipy import ndimage

from sonograde.adapters.files.source import open_source
from sonograde.adapters.files.targets import with_targets
from sonograde.models.errors import InputError
from sonograde.streamer.engine import Engine
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Perfusion
from support import scanner_files as files
from support.cines import RANGE_DB, Cine

RATE_HZ = 2
TIMES = np.arange(120) / RATE_HZ
SITE = {"spacing_mm": 0.5, "dynamic_range_db": RANGE_DB, "frame_rate_hz": RATE_HZ}
SCALES = {
    "bytes": ("grey", lambda grey: grey),
    "doubles": ("grey", lambda grey: grey.astype(float)),
    "fractional grey": ("grey", lambda grey: grey + np.float32(0.25)),
    "0 to 1": ([0, 1], lambda grey: grey / 255),
    "12 bits": ([0, 4080], lambda grey: grey.astype(np.uint16) * 16),
    "power": ("power", lambda grey: 10 ** ((grey - 40.0) * RANGE_DB / 2550)),
    "whole power": ("power", lambda grey: np.rint(10 ** (grey * (RANGE_DB / 2550) + 1)).astype(np.int32)),
    "amplitude": ("amplitude", lambda grey: 10 ** (grey * (RANGE_DB / 5100) + 0.7)),
    "decibels": ("db", lambda grey: grey * (RANGE_DB / 255) + 20),
    "negative decibels": ("db", lambda grey: (grey - 255.0) * RANGE_DB / 255),
}
ARRAY_WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "unnamed.npz": lambda path, arrays: np.savez_compressed(path, *arrays.values()),
    "a.npy": lambda path, arrays: np.save(path, arrays["frames"]),
    "a.h5": lambda path, arrays: files.write_hdf5(path, **arrays),
    "a.mat": scipy.io.savemat,
    "struct.mat": lambda path, arrays: scipy.io.savemat(path, {"data": arrays}, do_compression=True),
    "a73.mat": lambda path, arrays: files.write_mat73(path, **arrays),
    "a.tif": lambda path, arrays: tifffile.imwrite(path, arrays["frames"]),
}
CINE_WRITERS = {
    "a.nii.gz": lambda path, cine, step: files.write_nifti(path, cine, (0.5, 0.5), step),
    "a.nrrd": lambda path, cine, step: files.write_nrrd(path, cine, TIMES * RATE_HZ * step),
    "old.seq.nrrd": lambda path, cine, step: files.write_slicer_sequence(
        path, cine, TIMES * RATE_HZ * step, False
    ),
}
BYTE_WRITERS = {
    "a.gif": lambda path, cine, step: files.write_gif(path, cine, 1000 * step),
    "a.mkv": lambda path, cine, step: files.write_video(path, cine, "ffv1", "gray", round(1 / step)),
    "a.dcm": lambda path, cine, step: files.write_dicom(
        path, cine, uid.JPEGLSLossless, FrameTime=1000 * step, SequenceOfUltrasoundRegions=None
    ),
}
ORDERS = [("frames", "rows", "columns"), ("rows", "columns", "frames")]


@cache
def bolus():
    cine = Cine(shape=(24, 32), rate_hz=RATE_HZ, noise=6, texture=4)
    return np.array([cine.grey(time) for time in TIMES.tolist()])


def reading(path, section):
    source = open_source(path, files.site(dce=section))
    events = with_targets(source.events(), source.site, {"t": (5, 6)})
    results = run_offline(Engine(source.site, {}), events, maps=[])
    parameters = [each for each in results if isinstance(each, Perfusion)][-1].parameters
    return [parameters[name] for name in ("mu", "kappa", "pi", "pt")]


@cache
def expected():
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "a.npz", frames=bolus(), times=TIMES)
        return reading(Path(folder) / "a.npz", SITE)


@settings(max_examples=30)
@given(
    name=st.sampled_from([*ARRAY_WRITERS, *CINE_WRITERS, *BYTE_WRITERS]),
    scale=st.sampled_from(list(SCALES)),
    axes=st.sampled_from(ORDERS),
    timed=st.booleans(),
    speed=st.sampled_from([1, 5]),
)
def test_one_bolus_gives_one_result_in_any_format_order_and_scale(name, scale, axes, timed, speed):
    values, convert = SCALES["bytes" if name in BYTE_WRITERS else scale]
    cine, truth = convert(bolus()), {"values": values, "axes": axes, "trust": "site"}
    with tempfile.TemporaryDirectory() as folder:
        path, section = Path(folder) / name, dict(SITE)
        if name in ARRAY_WRITERS:
            frames = np.moveaxis(cine, 0, axes.index("frames"))
            ARRAY_WRITERS[name](path, {"frames": frames} | ({"times": TIMES / speed} if timed else {}))
        else:
            (CINE_WRITERS | BYTE_WRITERS)[name](path, cine, 1 / (RATE_HZ * speed))
        while True:
            try:
                assert reading(path, section) == pytest.approx(expected(), rel=0.02)
                return
            except InputError as refusal:
                named = set(re.findall(r"`(\w+)", str(refusal))) & set(truth) - set(section)
                assert named, refusal
                section |= {setting: truth[setting] for setting in named}


def test_rates_that_disagree_are_both_given_and_the_site_says_which_wins(tmp_path):
    np.savez(tmp_path / "a.npz", frames=files.pictures(), times=np.array([0, 1, 2, 4, 5]) / 30)
    given = {"spacing_mm": 0.5, "frame_rate_hz": 4}
    with pytest.raises(InputError, match=r"30 frames a second.* is 4\b.*`trust"):
        open_source(tmp_path / "a.npz", files.site(dce=given))
    for trust, rate_hz in (("site", 4), ("file", 30)):
        _, times = files.read_frames(tmp_path / "a.npz", files.site(dce=given | {"trust": trust}))
        assert np.allclose(times * rate_hz, [0, 1, 2, 4, 5])


def test_the_rate_of_the_rf_window_never_rescales_a_scanners_clock(tmp_path):
    path = files.write_ultrasonix(tmp_path / "a.rf", files.echoes(), rate_hz=30)
    _, times = files.read_frames(path, files.site(rf={"frame_rate_hz": 20, "trust": "site"}))
    assert np.allclose(times, np.arange(5) / 30)


def test_linear_values_that_the_dynamic_range_would_clip_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", frames=SCALES["power"][1](bolus()) ** 3, times=TIMES)
    with pytest.raises(InputError, match="Raise `dynamic_range_db`"):
        open_source(tmp_path / "a.npz", files.site(dce=SITE | {"values": "power"}))


def test_an_array_of_luma_and_chroma_needs_its_colour_model(tmp_path):
    ybr = convert_color_space(np.stack([bolus()] * 3, axis=-1), "RGB", "YBR_FULL")
    np.savez(tmp_path / "a.npz", frames=ybr, times=TIMES)
    with pytest.raises(InputError, match="`colour_model"):
        open_source(tmp_path / "a.npz", files.site(dce=SITE))
    read, _ = files.read_frames(tmp_path / "a.npz", files.site(dce=SITE | {"colour_model": "ybr"}))
    assert np.array_equal(read, bolus())


@cache
def speckle():
    """(5, 16, 128) baseband I/Q, which is correlated along and across its lines."""
    noise = np.random.default_rng(0).normal(size=(2, 5, 16, 128))
    real, imaginary = ndimage.gaussian_filter(noise, (0, 0, 1, 3))
    return real + 1j * imaginary


@pytest.mark.parametrize("lines", [16, 128])
def test_rf_whose_lines_lie_the_other_way_needs_its_axes(tmp_path, lines):
    rf = np.tile((speckle() * np.exp(1.3j * np.arange(128))).real, (1, lines // 16, 1))
    np.savez(tmp_path / "a.npz", frames=rf.swapaxes(1, 2), times=np.arange(5) / 20)
    with pytest.raises(InputError, match="`axes"):
        open_source(tmp_path / "a.npz")
    named = files.site(rf={"axes": ["frames", "samples", "lines"]})
    assert np.array_equal(files.read_frames(tmp_path / "a.npz", named)[0], rf)


@pytest.mark.parametrize(("layout", "axis"), [("iq_interleaved", 3), ("iq_rows", 2)])
def test_iq_is_not_taken_for_real_rf(tmp_path, layout, axis):
    parts = np.stack([speckle().real, speckle().imag], axis)
    frames = parts.reshape(5, 16, -1) if axis == 3 else parts.reshape(5, -1, 128)
    np.savez(tmp_path / "a.npz", frames=frames, times=np.arange(5) / 20)
    with pytest.raises(InputError, match=f'`samples = "{layout}"`'):
        open_source(tmp_path / "a.npz")
    assert open_source(tmp_path / "a.npz", files.site(rf={"samples": layout})).site.rf.samples == layout
