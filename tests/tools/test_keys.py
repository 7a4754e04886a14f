import os
import stat

import pytest
from click.testing import CliRunner

from sonograde.adapters.client import open_sender
from sonograde.adapters.site import load_site
from sonograde.streamer.events import Mark
from sonograde.tools.cli import cli
from support.links import zmq_rig


def keys(*arguments, status=0):
    done = CliRunner().invoke(cli, ["keys", *map(str, arguments)])
    assert done.exit_code == status, done.output
    return done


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


@pytest.mark.parametrize("option", [("--host", "room-2:8080"), ("--client", "../up")])
def test_a_wrong_name_is_refused(tmp_path, option):
    assert repr(option[1]) in keys("--out", tmp_path, *option, status=2).stderr
    assert not list(tmp_path.iterdir())
