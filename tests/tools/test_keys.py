import os
import stat
import subprocess
from errno import ENOSPC
from pathlib import Path

import pytest

from sonograde.adapters.console.credentials import read_credentials
from sonograde.adapters.links.client import open_sender
from sonograde.adapters.site import load_site
from sonograde.streamer.events import Mark
from sonograde.tools.harness.local_service import SONOGRADE
from support.commands import run
from support.links import zmq_rig
from support.service import sonograde


def keys(*arguments, status=0):
    return run("keys", *arguments, status=status)


@pytest.fixture
def site(tmp_path):
    """A site file of nothing but the lines that the command prints."""
    (tmp_path / "site.toml").write_text(keys("--out", tmp_path / "the keys", "--host", "room-2").stdout)
    return load_site(tmp_path / "site.toml")


def test_a_further_client_is_admitted_with_only_the_files_handed_to_it(site, tmp_path):
    keys("--out", tmp_path / "the keys", "--client", "bridge")
    handed = tmp_path / "the keys/for-bridge"
    assert sorted(path.name for path in handed.iterdir()) == ["client.key_secret", "server.key"]
    with zmq_rig(secret_key=site.zmq.secret_key, client_keys=site.zmq.client_keys) as rig:
        with open_sender(rig.frames_url, keys=handed) as sender:
            sender.send(Mark(arrival=0, what="case"))
        rig.wait(Mark)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_only_the_owner_can_read_the_keys(site, tmp_path):
    paths = [tmp_path / "the keys", *(tmp_path / "the keys").rglob("*")]
    assert len(paths) == 9 and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


def test_nothing_is_written_when_one_file_exists(tmp_path):
    (tmp_path / "console.pem").write_text("mine")
    assert "never overwritten" in keys("--out", tmp_path, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_full_disk_leaves_no_key_in_the_way_of_the_next_try(tmp_path, monkeypatch):
    def write(path, data, write=Path.write_bytes):
        if path.name == "console.crt":
            raise OSError(ENOSPC, os.strerror(ENOSPC))
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write)
        assert keys("--out", tmp_path, status=2).stderr.startswith("Error: The disk is full. Free")
    keys("--out", tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_that_a_full_disk_refuses_gives_one_message(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([*SONOGRADE, "keys", "--out", tmp_path], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith(b"Error: The disk is full.")


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # what Windows gives a pipe
    (tmp_path / "site.toml").write_text(sonograde("keys", "--out", tmp_path / "klíče").stdout, "utf-8")
    assert load_site(tmp_path / "site.toml").console.token.is_file()


def test_a_token_that_notepad_saved_again_is_the_same(site):
    token = read_credentials(site.console).token
    site.console.token.write_text(f"{token}\n", "utf-8-sig", newline="\r\n")
    assert read_credentials(site.console).token == token


@pytest.mark.parametrize("option", [("--host", "room-2:8080"), ("--client", "../up")])
def test_a_wrong_name_is_refused(tmp_path, option):
    assert repr(option[1]) in keys("--out", tmp_path, *option, status=2).stderr
    assert not list(tmp_path.iterdir())
