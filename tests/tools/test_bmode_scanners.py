"""Scanners that give only pictures, from files and live."""

import nrrd
import numpy as np
import pytest
from scipy import ndimage

from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.adapters.site import load_site
from sonograde.models.errors import InputError
from sonograde.streamer.events import Target, Targets
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.training.rf.cores import measure, read_rows
from sonograde.tools.training.study import Study
from support import scatterers
from support.commands import last, run, run_json, site_file
from support.hand import frames_of, hand_path
from support.links import first
from support.rf_live import as_events

TIMES = 1 + np.arange(100) / 20
LESION, CLEAR = (4, 12), (-5, 12)
TARGETS = ("--target", "lesion=4,12", "--target", "clear=-5,12")


@pytest.fixture(scope="module")
def pictures():
    return scatterers.hold(3, "4+4", LESION, cancer_mm=9, pictures=True)


def analyze(folder, frames, site, *options):
    np.savez(folder / "scan.npz", frames=frames, times=TIMES)
    return run_json("analyze", folder / "scan.npz", "--site", site_file(folder, site), *options)


def windows(results):
    return {each["target"]: each for each in results if "spectrum" in each}


def pulse(grade):
    return max(grade["spectrum"][4:8])


def test_pictures_under_a_hand_show_where_the_pulse_differs_however_the_screen_lays_them_out(
    tmp_path, pictures
):
    plain = windows(analyze(tmp_path, pictures, scatterers.PICTURE_SITE, *TARGETS))
    assert pulse(plain["lesion"]) > 2 * pulse(plain["clear"])
    assert plain["lesion"]["motion_mm"] == pytest.approx(0.55, abs=0.15)

    screen = np.full((100, 200, 90, 3), 200, np.uint8)
    screen[:, 30:190, 10:74] = pictures[:, ::-1, ::-1, None]
    site = scatterers.PICTURE_SITE.replace("[31.5, 0]", '[41.5, 189]\nflip = "xy"\ncrop = [10, 30, 74, 190]')
    turned = windows(analyze(tmp_path, screen, site, *TARGETS, "--out", tmp_path / "out"))
    for name, grade in plain.items():
        assert turned[name]["spectrum"] == pytest.approx(grade["spectrum"], rel=1e-3)
    shown, header = nrrd.read(str(tmp_path / "out/rf.bmode.nrrd"), index_order="C")
    assert np.array_equal(shown.squeeze(), pictures[-1])
    assert abs(header["space origin"]) == pytest.approx([10, 0, 0])


def test_a_real_picture_under_a_hand_gives_a_window(tmp_path, data):
    (picture,) = frames_of(data / "plus/BkCurvilinearScanConvertedData.igs.mha")
    random, inside = np.random.default_rng(0), picture > 0
    frames = [
        ndimage.shift(picture + random.normal(0, 2, picture.shape), step[:2] / 0.15, order=1).clip(1, 255)
        * inside
        for step in hand_path(0, 0.8)
    ]
    site = '[rf]\nsamples = "bmode"\nspacing_mm = 0.15\norigin_px = [300, 53]\ndynamic_range_db = 60\n'
    grade = windows(analyze(tmp_path, np.array(frames, np.uint8), site, "--target", "T=3,22"))["T"]
    assert grade["motion_mm"] == pytest.approx(0.96, abs=0.2)


@pytest.mark.parametrize("link", ["igtl", "zmq"])
def test_live_pictures_give_a_window(tmp_path, pictures, link):
    with (
        LocalService(tmp_path, "recordings = false\n" + scatterers.PICTURE_SITE) as service,
        open_sender(service.frames_url(link)) as sender,
        open_receiver(service.results_url("zmq")) as receiver,
    ):
        sender.send(Targets(arrival=0, targets=(Target("lesion", (*LESION, 0)),)))
        first(receiver, "scene", lambda scene: scene["targets"])
        for frame in as_events(pictures):
            sender.send(frame)
        assert (
            4 <= np.argmax(first(receiver, "grade", lambda grade: "spectrum" in grade).fields["spectrum"]) < 8
        )


def test_a_simulated_cohort_of_pictures_gives_training_rows(tmp_path):
    run("simulate", "rf", "--out", tmp_path, "--patients", 1, "--layout", "bmode", "--jobs", 1)
    study = Study(tmp_path / "sheet.csv", load_site(tmp_path / "site.toml"), tmp_path / "cache")
    assert [core.signal for core in measure(study, read_rows(study)).measured] == ["bmode"] * 3


@pytest.mark.parametrize("options", [(), ("--as", "rf")])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_pictures_given_as_rf_are_refused_with_the_setting_to_add(tmp_path, pictures, options, dtype):
    np.savez(tmp_path / "scan.npz", frames=pictures[:3].astype(dtype), times=TIMES[:3])
    done = run(
        "analyze", tmp_path / "scan.npz", "--site", site_file(tmp_path, scatterers.SITE), *options, status=2
    )
    assert 'samples = "bmode"' in done.output


def test_rf_given_as_pictures_gets_no_window(tmp_path):
    frames = np.random.default_rng(0).integers(-2000, 2000, (100, 160, 64), np.int16)
    results = analyze(tmp_path, frames, f'{scatterers.PICTURE_SITE}values = "grey"', *TARGETS)
    assert last(results, "health")["devices"]["RF"]["dropped"] == {"out_of_range": 100}


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("spacing_mm = 0.1", 'add `samples = "bmode"`'),
        ('samples = "bmode"\norientation = "NM"', "replace `geometry` and `orientation`"),
    ],
)
def test_settings_of_the_other_kind_of_frame_are_named(tmp_path, section, words):
    with pytest.raises(InputError, match=words):
        load_site(site_file(tmp_path, f"[rf]\n{section}\n"))
