import json
import re
import socket
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.survey.listen import survey
from sonograde.adapters.site import parse_site
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame
from sonograde.streamer.results import DeviceHealth
from sonograde.tools.harness.local_service import free_ports
from support import igtl
from support.links import grade, health, igtl_rig, picture, scene, zmq_rig
from support.service import sonograde

RF, PICTURE = np.zeros((8, 256), np.int16), np.zeros((20, 30, 3), np.uint8)


@contextmanager
def server_sending(raw):
    """It hangs up when it has sent everything, which ends the survey."""

    def serve():
        with igtl.Peer(listener.accept()[0]) as client:
            client.read()
            client.send(raw)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        pool.submit(serve)
        yield f"igtl://127.0.0.1:{listener.getsockname()[1]}"


def plus(name="RF_RF"):
    moments = (
        igtl.image(name, RF, time) + igtl.transform("ProbeToReference", np.eye(4), time)
        for time in 9 + np.arange(10) / 25
    )
    others = igtl.image("Image_Image", PICTURE) + igtl.status() + igtl.message("SENSOR", "Pulse", b"1")
    return b"".join(moments) + others + igtl.image(name, RF, crc=1)


def test_inspect_lists_each_device_with_its_type_shape_and_rate():
    with server_sending(plus()) as url:
        found = json.loads(sonograde("inspect", url, "--json", "--seconds", 60).stdout)
    assert [
        (each["name"], each["type"], each.get("shape"), each.get("rate_hz")) for each in found["devices"]
    ] == [
        ("RF_RF", "IMAGE", [8, 256], 25),
        ("ProbeToReference", "TRANSFORM", None, 25),
        ("Image_Image", "IMAGE", [20, 30, 3], None),
        ("", "keep-alive", None, None),
        ("Pulse", "SENSOR", None, None),
    ]
    assert "bad_crc" in next(iter(found["dropped"]))


def test_the_starter_site_guesses_no_physics_and_is_a_site_once_filled_in():
    with server_sending(plus()) as url:
        starter = survey(url, 60).site
    assert tomllib.loads(starter)["rf"] == {"device": "RF_RF", "frame_rate_hz": 25}
    answers = {
        '"?"': '"real"',
        "[?, ?]": "[10, 60]",
        "spacing_mm = ?": "spacing_mm = 0.2",
        "db = ?": "db = 40",
        "[16 numbers]": str(np.eye(4).ravel().tolist()),
    }
    filled = re.sub(r"^# (\w+ = .*FILL IN)", r"\1", starter, flags=re.MULTILINE)
    for blank, answer in answers.items():
        filled = filled.replace(blank, answer)
    site = parse_site(tomllib.loads(filled), "starter")
    assert (site.rf.geometry[0].shape, site.rf.pose, site.dce.device) == (
        (8, 256),
        "ProbeToReference",
        "Image_Image",
    )
    assert site.igtl[0].connect == url.removeprefix("igtl://")


def test_a_device_name_stays_text_in_the_terminal_and_the_site_file():
    name = 'a"\x1b[2J\n[zmq]\\é'
    with server_sending(plus(name)) as url:
        found = survey(url, 60)
    assert "\x1b" not in found.text() and tomllib.loads(found.site)["rf"]["device"] == name


def test_a_frozen_scanner_is_explained():
    with server_sending(igtl.status() * 3) as url:
        assert "may be frozen" in survey(url, 60).text()


def test_a_server_of_another_protocol_is_an_error():
    with server_sending(b"\xff" * 100) as url, pytest.raises(InputError, match="no OpenIGTLink header"):
        survey(url, 60)


@pytest.mark.parametrize("scheme", ["igtl", "zmq"])
def test_a_free_port_is_opened_for_a_bridge_that_connects(scheme):
    url = f"{scheme}://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(InputError, match="Nothing"):
        survey(url, 0.05)
    with ThreadPoolExecutor() as pool:
        found = pool.submit(survey, url, 2)
        with open_sender(url) as sender:
            for time in (1, 1.05, 1.1):
                sender.send(Frame(arrival=0, device="Echo", time=time, pixels=RF))
    site = tomllib.loads(found.result().site)
    assert site["rf"] == {"device": "Echo", "frame_rate_hz": 20}
    assert url.partition("://")[2] in (
        site["zmq"]["frames"] if scheme == "zmq" else site["igtl"][0]["listen"]
    )


def test_a_running_services_results_port_shows_its_results_and_inputs():
    heard = {"RF": DeviceHealth(received=9, used=8, dropped={"late": 1}, rate_hz=20.0)}
    with zmq_rig() as rig:
        rig.publish(scene("T1"), grade(), picture(), health(devices=heard))
        found = survey(rig.results_url, 1)
    rows = {(device.name, device.type): device for device in found.devices}
    assert (
        rows["rf.bmode", "map"].shape == (4, 6)
        and rows["RF", "input"].rate_hz == 20
        and ("T1", "grade") in rows
    )
    assert found.site is None and found.dropped == {"RF (late)": 1}


def test_a_running_services_viewer_port_shows_its_outputs_and_no_starter_site():
    with igtl_rig() as rig:
        rig.publish(picture())
        found = survey(rig.results_url, 1)
    assert {device.name: device.shape for device in found.devices}["SonogradeBMode"] == (4, 6)
    assert found.site is None
