import io
import json

import numpy as np
import pytest

from sonograde.models.errors import InputError
from sonograde.models.folder import Manifest, pack_arrays, read_folder, write_folder

MANIFEST = Manifest(kind="rf", scanner="room-2", simulated=False, settings={"least": 2})


@pytest.fixture
def folder(tmp_path):
    write_folder(tmp_path / "model", MANIFEST, {"a.npz": pack_arrays({"x": np.arange(3)})})
    return tmp_path / "model"


def edit(folder, **fields):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_folder_reads_back(folder):
    assert read_folder(folder, "rf").arrays("a.npz")["x"].tolist() == [0, 1, 2]


def test_the_identity_follows_what_decides_results(folder):
    identity = read_folder(folder).identity
    edit(folder, provenance={"note": "copied"})
    assert read_folder(folder).identity == identity
    edit(folder, settings={"least": 3})
    assert read_folder(folder).identity != identity


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "a.npz").write_bytes(b"changed"), "checksum"),
        (lambda folder: (folder / "a.npz").unlink(), "missing"),
        (lambda folder: (folder / "manifest.json").unlink(), "not a model folder"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "damaged"),
        (lambda folder: edit(folder, format_version=3, scanner=None), "Upgrade"),
        (lambda folder: edit(folder, kind="dce"), r"not for \[rf\]"),
        (lambda folder: edit(folder, checksums={"../outside": "0"}), "damaged"),
        (lambda folder: edit(folder, checksums=dict.fromkeys(map(str, range(17)), "0")), "at most 16"),
    ],
)
def test_a_spoilt_folder_names_its_cause(folder, spoil, words):
    spoil(folder)
    with pytest.raises(InputError, match=words):
        read_folder(folder, "rf")


def test_a_folder_cannot_reach_outside_itself_through_a_link(folder):
    (folder / "a.npz").symlink_to((folder / "a.npz").rename(folder.parent / "outside.npz"))
    with pytest.raises(InputError, match="link"):
        read_folder(folder)


def test_a_pickle_is_never_loaded(folder):
    data = io.BytesIO()
    np.savez(data, x=np.array([{}], dtype=object))
    write_folder(folder, MANIFEST, {"a.npz": data.getvalue()})
    with pytest.raises(InputError, match="plain arrays"):
        read_folder(folder).arrays("a.npz")


def test_arrays_that_cannot_be_unpacked_give_a_message(folder):
    data = io.BytesIO()
    np.savez_compressed(data, x=np.arange(999))
    write_folder(folder, MANIFEST, {"a.npz": data.getvalue()[:55] + b"\xff" * 9 + data.getvalue()[64:]})
    with pytest.raises(InputError, match="plain arrays"):
        read_folder(folder).arrays("a.npz")
