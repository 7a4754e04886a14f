"""What is the same for every format: the stream, the site and the clock."""

import numpy as np
import pytest

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.room import hold_pixels
from support.scanner_files import echoes, pictures, read_frames, site, write_dicom

RF, DCE = {"device": "Echoes"}, {"device": "Bubbles", "spacing_mm": 0.2, "origin_px": [8, 0]}


@pytest.fixture
def save(tmp_path):
    def save(frames, times=(0, 0.05, 0.1, 0.15, 0.2)):
        np.savez(tmp_path / "a.npz", frames=frames, **({} if times is None else {"times": times}))
        return tmp_path / "a.npz"

    return save


@pytest.mark.parametrize(
    ("frames", "device"), [(echoes(), "Echoes"), (echoes() / 7, "Echoes"), (pictures(), "Bubbles")]
)
def test_the_data_chooses_the_stream_and_the_site_names_its_device(save, frames, device):
    source = open_source(save(frames), site(rf=RF, dce=DCE))
    assert {event.device for event in source.events()} == {device}
    assert [each.device for each in (source.site.rf, source.site.dce) if each] == [device]


def test_data_that_could_be_either_needs_a_word_from_the_site_or_the_user(save):
    path = save(pictures().astype(np.float32))
    with pytest.raises(InputError, match="--as"):
        open_source(path, site(rf=RF, dce=DCE))
    assert open_source(path, site(rf=RF, dce=DCE), "rf").site.rf
    assert open_source(path, site(dce=DCE)).site.dce


def test_unsigned_8_bit_rf_is_told_from_pictures(save):
    samples = np.array(hold_pixels()[:5], float)
    path = save(np.rint(128 + 127 * samples / np.abs(samples).max()).astype(np.uint8))
    assert open_source(path, site(rf=RF)).site.rf
    with pytest.raises(InputError, match="--as"):
        open_source(path, site(rf=RF, dce=DCE))
    assert open_source(save(pictures(shape=(64, 256))), site(rf=RF, dce=DCE)).site.dce
    shaded = save(pictures(shape=(64, 256)) // 8 + np.linspace(40, 184, 64, dtype=np.uint8)[:, None])
    with pytest.raises(InputError, match=r"no \[dce\] section"):
        open_source(shaded, site(rf=RF))


def test_pictures_are_not_graded_as_rf_because_the_site_has_nothing_else(save, tmp_path):
    with pytest.raises(InputError, match=r"no \[dce\] section.*--as rf"):
        open_source(save(pictures()), site(rf=RF))
    with pytest.raises(InputError, match="only as dce"):
        open_source(write_dicom(tmp_path / "a.dcm", pictures()), site(rf=RF), "rf")


@pytest.mark.parametrize("times", [None, [0] * 5, [3] * 5, [np.nan] * 5])
def test_the_default_rf_rate_is_never_taken_for_a_files(save, times):
    with pytest.raises(InputError, match=r"`frame_rate_hz`.*\[rf\]"):
        open_source(save(echoes(), times), site(rf=RF))
    assert np.allclose(
        read_frames(save(echoes(), times), site(rf={"frame_rate_hz": 20}))[1], np.arange(5) / 20
    )


def test_a_single_frame_needs_no_time(save):
    assert np.array_equal(read_frames(save(echoes()[0], None))[0], echoes()[:1])


def test_times_in_milliseconds_are_refused(save):
    with pytest.raises(InputError, match=r"50 s apart.*seconds"):
        open_source(save(echoes(), np.arange(5) * 50), site(rf={"frame_rate_hz": 20}))


def test_a_clock_that_steps_back_is_passed_on_while_arrival_goes_forward(save):
    events = list(open_source(save(echoes(), [9, 9.05, 2, 2.05, 2.1])).events())
    assert [event.time for event in events] == [9, 9.05, 2, 2.05, 2.1]
    assert np.allclose([event.arrival for event in events], 9 + np.arange(5) * 0.05)


def test_times_that_pass_through_zero_do_not_look_like_a_missing_clock(save):
    _, times = read_frames(save(echoes(), [-0.1, -0.05, 0, 0.05, 0.1]))
    assert times.all() and abs(times[2]) < 1e-6


def test_a_missing_spacing_matters_only_to_analysis(save):
    with pytest.raises(InputError, match="`spacing_mm`"):
        open_source(save(pictures()))
    assert open_source(save(pictures()), calibrated=False).frame_count == 5


def test_a_crop_beyond_the_frame_is_refused(save):
    with pytest.raises(InputError, match="16 wide and 12 high"):
        open_source(save(pictures()), site(dce=DCE | {"crop": [0, 0, 12, 16]}))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npz", None, "no file"),
        ("a.npz", b"", "empty"),
        ("a.txt", b"words", "no format"),
        ("a.npz", b"words", "not what its name says"),
    ],
)
def test_what_is_no_scanner_file_is_refused(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / name)
