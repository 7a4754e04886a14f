import errno
from pathlib import Path

import pytest

from sonograde.models.folder import read_folder
from sonograde.tools.training.outputs import install
from support.commands import run
from support.dce_pixels import trained_model


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_earlier_model_is_kept_beside_the_new_one(tmp_path):
    identities = [install(tmp_path / "model", trained_model(seed)) for seed in (0, 1, 1, 2)]
    kept = {path.name: read_folder(path).identity for path in tmp_path.iterdir()}
    assert kept == {"model": identities[3], **{f"model.{each}": each for each in identities[:2]}}


def test_a_users_notes_stay_and_a_damaged_model_can_be_trained_again(tmp_path):
    install(tmp_path / "model", trained_model())
    (tmp_path / "model/notes.txt").write_text("mine")
    (tmp_path / "model/mixtures.npz").write_bytes(b"damaged")
    assert install(tmp_path / "model", trained_model(1)) == read_folder(tmp_path / "model").identity
    assert (tmp_path / "model/notes.txt").read_text() == "mine"


def test_a_full_disk_leaves_the_model_as_it_was(tmp_path, monkeypatch):
    install(tmp_path / "model", trained_model())
    before, write = contents(tmp_path), Path.write_bytes

    def fill_up(path, data):
        write(path, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        install(tmp_path / "model", trained_model(1))
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (".", "not a model folder"),
        ("web", "not a model folder"),
        ("model", "model for [dce]"),
        ("sheet.csv", "is a file"),
    ],
)
def test_train_refuses_any_other_folder_before_it_starts(tmp_path, out, cause):
    install(tmp_path / "model", trained_model())
    (tmp_path / "web").mkdir()
    (tmp_path / "web/manifest.json").write_text('{"name": "an app"}')
    (tmp_path / "sheet.csv").write_text("patient")
    before = contents(tmp_path)
    said = run(
        "train", "rf", tmp_path / "sheet.csv", "--site", "none.toml", "--out", tmp_path / out, status=2
    )
    assert cause in said.output and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text"), [("sheet.csv", "patient,file"), ("site.toml", 'scanner = "room-2"')]
)
def test_simulate_never_replaces_a_real_sheet_or_site_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "Name a new --out" in run("simulate", "dce", "--out", tmp_path, status=2).output
    assert contents(tmp_path) == {tmp_path / name: text.encode()}
