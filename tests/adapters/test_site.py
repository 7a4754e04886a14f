import pytest

from sonograde.adapters.site import load_site, site_text
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS

SITE = """\
scanner = "räum-2"
[rf]
geometry = { kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70] }
model = 'models\\rf'
[dce]
spacing_mm = 0.15
origin_px = [300, 53]
model = "phantom:"
[[igtl]]
connect = "127.0.0.1:18944"
"""


def load(folder, text, encoding="utf-8"):
    (folder / "site.toml").write_bytes(text.encode(encoding))
    return load_site(folder / "site.toml")


def test_paths_start_at_the_site_files_folder(tmp_path):
    site = load(tmp_path, SITE)
    assert (site.rf.model, site.recordings) == (tmp_path / "models" / "rf", tmp_path / "recordings")
    assert site.dce.model == PHANTOM_MODELS / "dce"
    assert load(tmp_path, "recordings = false").recordings is False


def test_a_file_saved_by_notepad_is_the_same_site(tmp_path):
    assert load(tmp_path, SITE.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, SITE)


def test_a_site_survives_being_written_out(tmp_path):
    site = load(tmp_path, SITE)
    assert load(tmp_path, site_text(site)) == site


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[rf]\nframerate = 20", "`rf.framerate` is not a setting"),
        ("[rf]\nframe_rate_hz = 0", "`rf.frame_rate_hz`"),
        ("[rf]\nframe_rate_hz = nan", "`rf.frame_rate_hz`"),
        ("[rf]\nsamples = 'iq'", "iq_interleaved"),
        ("[rf]\ngeometry = { kind = 'convex', radius_mm = [10, 60] }", "angle_deg` is missing"),
        ("[rf]\ngeometry = { kind = 'linear', width_mm = 38, depth_mm = [55, 0] }", "less than the second"),
        ("[rf]\npose = 'Probe'", "needs `calibration`"),
        (
            f"[rf]\npose = 'P'\ncalibration = {[0.2, 0, 0, 0, 0, 0.2, 0, 0, 0, 0, 0.2, 0, 0, 0, 0, 1]}",
            "pixels",
        ),
        ("[rf]\n[dce]", "origin_px"),
        ("[dce]\nspacing_mm = 0,15", "line 2"),
        ("scanner = “room”", "straight quotes"),
        pytest.param("rf = " + "[" * 5000, "not valid TOML", id="nested"),
        pytest.param("#" * (1 << 20) + "\n", "over 1 MiB", id="long"),
        ("[rf]\nframe_rate_hz = 1001", "1000"),
        ("rf = 3", "`rf`"),
        ("[igtl]\nlisten = '127.0.0.1:18944'", r"\[\[igtl\]\]"),
    ],
)
def test_a_wrong_site_file_names_its_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_site_file_may_be_saved_as_windows_saves_text(tmp_path, encoding):
    assert load(tmp_path, 'scanner = "Gerät Süd"  # 0,2 µm\r\n', encoding).scanner == "Gerät Süd"
