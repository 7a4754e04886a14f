"""Real scans through `analyze`, against what other programs and people found in them."""

import nrrd
import numpy as np
import pytest
from scipy import ndimage

from support.commands import last, run, run_json, site_file
from support.scanner_files import read_frames

BK = """[rf]
samples = "iq_interleaved"
geometry = { kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70] }"""
ULTRASONIX = '[rf]\nsamples = "real"\ngeometry = { kind = "linear", width_mm = 38, depth_mm = [0, 55] }'
PATCH = '[rf]\ngeometry = { kind = "linear", width_mm = 5.75, depth_mm = [9.5, 20.478] }\nsamples = "real"'


def correlation_with_plus(written, picture, pixel_mm, origin):
    """Each of our pixels is placed by the NRRD's own header."""
    pixels, header = nrrd.read(str(written))
    index = np.argwhere(pixels > 0)
    x_mm, y_mm, _ = (index @ header["space directions"] + header["space origin"]).T
    place = [y_mm / pixel_mm + origin[1], x_mm / pixel_mm + origin[0]]
    theirs = ndimage.map_coordinates(picture.astype(float), place, order=1)
    return np.corrcoef(pixels[pixels > 0][theirs > 0], theirs[theirs > 0])[0, 1]


def test_the_bk_frame_looks_as_it_does_in_plus(data, tmp_path):
    run(
        "analyze",
        data / "plus/BkCurvilinearRfData.igs.mhd",
        "--site",
        site_file(tmp_path, BK),
        "--out",
        tmp_path,
    )
    picture = read_frames(data / "plus/BkCurvilinearScanConvertedData.igs.mha", calibrated=False)[0][0]
    assert correlation_with_plus(tmp_path / "rf.bmode.nrrd", picture, 0.15, (300, 53)) >= 0.9


def test_the_ultrasonix_frame_comes_out_the_right_way_up(data, tmp_path):
    site = site_file(tmp_path, ULTRASONIX)
    run("analyze", data / "plus/UltrasonixLinearRfData.igs.mha", "--site", site, "--out", tmp_path)
    picture = read_frames(data / "plus/UltrasonixLinearScanConvertedData.igs.mha", calibrated=False)[0][0]
    assert correlation_with_plus(tmp_path / "rf.bmode.nrrd", picture, 0.2, (120, 12)) >= 0.8


def test_the_bk_frame_under_a_known_micro_motion_peaks_in_bin_6(data, tmp_path):
    frame = read_frames(data / "plus/BkCurvilinearRfData.igs.mhd")[0][0].astype(np.float32).view(np.complex64)
    times = np.arange(100) / 20
    phases = 4 * np.pi / 0.2 * 0.005 * np.sin(2 * np.pi * 1.2 * times)  # 5 µm at a wavelength of 0.2 mm
    frames = [(frame * turn).view(np.float32).astype(np.int16) for turn in np.complex64(np.exp(1j * phases))]
    np.savez(tmp_path / "hold.npz", frames=frames, times=times)
    results = run_json(
        "analyze", tmp_path / "hold.npz", "--site", site_file(tmp_path, BK), "--target", "a=0,20"
    )
    grade = last(results, "grade")
    assert (grade["status"], grade["progress"], np.argmax(grade["spectrum"]) + 1) == ("no_model", 1, 6)


def test_the_vibrating_patch_gives_its_known_peaks(data, tmp_path):
    targets = ["--target", "moving=2,15", "--target", "still=-2,15"]
    results = run_json(
        "analyze", data / "rf/vibrating_patch.npz", "--site", site_file(tmp_path, PATCH), *targets
    )
    for target, peak in (("moving", 289), ("still", 23)):
        spectrum = last(results, "grade", target=target)["spectrum"]
        assert np.argmax(spectrum) + 1 == 6 and max(spectrum) == pytest.approx(peak, rel=0.05)


def test_a_cine_painted_with_real_thyroid_curves_is_fitted_before_their_recirculation(data, tmp_path):
    curves = np.genfromtxt(data / "contrast/thyroid_bolus_10hz.csv", delimiter=",", names=True)
    names = ("panel", "lesion", "lesion_box")
    frames = np.stack([curves[name] for name in names], axis=1).round().astype(np.uint8)
    np.savez(
        tmp_path / "cine.npz",
        frames=np.tile(frames.repeat(40, axis=1)[:, None], (1, 40, 1)),
        times=curves["time_s"],
    )
    site = site_file(tmp_path, "[dce]\nspacing_mm = 0.25\ndynamic_range_db = 40")
    targets = [f"--target={name}={5 + 10 * number},5" for number, name in enumerate(names)]
    results = run_json("analyze", tmp_path / "cine.npz", "--site", site, *targets)
    arrival_s = last(results, "map", name="dce.r2")["arrival_time"]
    for name in names:
        reading = last(results, "perfusion", target=name)
        assert reading["final"] and reading["parameters"]["r2"] >= 0.9
        assert arrival_s + reading["curve"]["fit_end_s"] <= 18
