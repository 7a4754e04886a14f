import socket
import struct
import threading
from contextlib import ExitStack

import numpy as np
import pytest

from sonograde.adapters.links.igtl import link, peer
from sonograde.adapters.links.igtl.link import IgtlLink
from sonograde.adapters.links.igtl.settings import IgtlSettings
from sonograde.adapters.site import parse_site
from sonograde.models.errors import InputError
from sonograde.streamer.events import Drop, Frame, LinkChange, Targets
from sonograde.streamer.limits import MAX_CLIENTS
from sonograde.streamer.state import State
from sonograde.tools.harness.local_service import free_ports
from support import igtl
from support.igtl import Peer
from support.links import grade, health, igtl_rig, picture, scene
from support.service import wait_for

PIXELS = np.ones((4, 6), np.int16)
LARGE = np.ones((1024, 1024), np.uint8)


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


def test_a_new_client_gets_the_whole_state_and_a_blank_for_each_missing_overlay():
    with igtl_rig() as rig:
        rig.publish(scene("T1"), grade(), health(), picture(), picture("rf.class"))
        with Peer.connect(rig.port) as viewer:
            viewer.until("SonogradeBMode")
    assert set(viewer.latest) == {
        f"Sonograde{part}" for part in ("", "Targets", "Status", "RF", "DCE", "BMode")
    }
    assert [result["type"] for result in igtl.results_in(viewer.latest["Sonograde"])] == ["grade", "health"]
    assert not viewer.latest["SonogradeRF"].image.any()


def test_each_peer_is_answered_in_the_version_that_it_has_spoken():
    with igtl_rig() as rig, Peer.connect(rig.port) as old, Peer.connect(rig.port) as slicer:
        slicer.send(igtl.status(metadata={"dummy": "dummy"}) + igtl.points(["F-1"], [(1, 2, 3)], metadata={}))
        rig.wait(Targets)
        rig.publish(picture("rf.malignancy", 5, np.ones((2, 2), "f4"), model="m", simulated=True))
        new = slicer.until("SonogradeRF", lambda image: image.timestamp == 5)
        assert (new.header_version, new.metadata["Simulated"]) == (2, "true")
        old.until("SonogradeRF", lambda image: image.timestamp == 5)
        assert {message.header_version for message in old.latest.values()} == {1}
        assert "frozen" not in [change.state for change in rig.of(LinkChange)]


def test_a_sender_that_never_reads_has_every_frame_taken_and_delays_no_viewer():
    with igtl_rig() as rig, Peer.connect(rig.port) as sender, Peer.connect(rig.port) as viewer:
        for time in range(1, 31):
            rig.publish(picture(time=time, pixels=LARGE))
            viewer.until("SonogradeBMode", lambda image, time=time: image.timestamp == time)
            sender.send(igtl.image("RF", LARGE, time, crc=0))
        assert [frame.time for frame in rig.wait(Frame, 30)] == list(range(1, 31))
        # When it does read, it skips what has been replaced.
        times = []
        sender.until("SonogradeBMode", lambda image: times.append(image.timestamp) or image.timestamp == 30)
        assert len(times) < 10 and times == sorted(times)


def test_frames_sent_at_full_speed_all_arrive_in_order():
    with igtl_rig() as rig, Peer.connect(rig.port) as sender:
        sender.send(b"".join(igtl.image("RF", PIXELS * n, n + 1) for n in range(1000)))
        assert [frame.pixels[0, 0] for frame in rig.wait(Frame, 1000)] == list(range(1000))


def test_unknown_types_and_bad_messages_do_not_end_the_connection():
    with igtl_rig() as rig, Peer.connect(rig.port) as sender:
        sender.send(igtl.message("NEW_TYPE", "X", bytes(5000)) + igtl.message("GET_STATUS", "", b""))
        sender.send(igtl.image("RF", PIXELS, 1, crc=5) + igtl.message("IMAGE", "RF", b"short"))
        sender.send(igtl.image("RF", PIXELS, 2))
        assert rig.wait(Frame)[0].time == 2
        assert [(drop.device, drop.reason) for drop in rig.of(Drop)] == [
            ("RF", "bad_crc"),
            ("RF", "malformed"),
        ]


@pytest.mark.parametrize("size", [20, 100], ids=["in a header", "in a body"])
def test_a_peer_that_stalls_is_cut_off_and_a_quiet_one_is_not(monkeypatch, size):
    monkeypatch.setattr(peer, "STALL_S", 0.1)
    monkeypatch.setattr(link, "_WATCH_S", 0.02)
    with igtl_rig() as rig, Peer.connect(rig.port) as quiet, Peer.connect(rig.port) as stalled:
        stalled.send(igtl.image("RF", PIXELS)[:size])
        stalled.read_to_end()
        assert "stalled" in rig.wait_drop("truncated").detail
        rig.publish(scene("T1"), grade())
        quiet.until_result("grade")


def test_a_frame_cut_short_by_a_dying_peer_is_counted_under_its_device():
    with igtl_rig() as rig:
        with Peer.connect(rig.port) as dying:
            dying.send(igtl.image("RF", PIXELS) + igtl.image("RF", PIXELS)[:100])
            rig.wait(Frame)
            dying.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert rig.wait_drop("truncated").device == "RF"
        rig.wait_state("listening")


def test_clients_beyond_the_limit_are_refused_until_one_leaves_and_no_thread_lingers():
    threads = set(threading.enumerate())
    with igtl_rig() as rig, ExitStack() as stack:
        clients = [stack.enter_context(Peer.connect(rig.port)) for _ in range(MAX_CLIENTS + 1)]
        assert clients[-1].read() is None
        rig.wait_drop("too_many_clients")
        clients[0].close()
        rig.wait_state("connected", MAX_CLIENTS - 1)
        stack.enter_context(Peer.connect(rig.port)).until("Sonograde")
    wait_for(lambda: set(threading.enumerate()) <= threads)


def test_closing_delivers_the_last_results_although_another_peer_is_blocked():
    with igtl_rig() as rig, Peer.connect(rig.port), Peer.connect(rig.port) as viewer:
        rig.wait_state("connected", 2)
        rig.publish(picture(pixels=np.ones((4096, 4096), np.uint8)))
        viewer.until("SonogradeBMode")
        rig.publish(health("The service has stopped."))
        rig.link.close()
        assert viewer.read_to_end()[-1].text == "The service has stopped."


def test_plus_is_greeted_in_version_2_and_sent_nothing_else(server):
    with igtl_rig(server.getsockname()[1]) as rig, Peer(server.accept()[0]) as plus:
        plus.send(igtl.image("RF", PIXELS))
        rig.wait(Frame)
        rig.publish(scene("T1"), grade(), health(), picture())
        rig.link.close()
        assert [(each.message_type, each.header_version) for each in plus.read_to_end()] == [("STATUS", 2)]


def test_an_old_server_can_be_spared_the_greeting(server):
    with igtl_rig(server.getsockname()[1], greet=False) as rig, Peer(server.accept()[0]) as old:
        rig.wait_state("connected")
        rig.link.close()
        assert old.read_to_end() == []


def test_a_viewer_that_is_the_server_gets_results_when_the_site_says_so(server):
    with igtl_rig(server.getsockname()[1], results=True) as rig, Peer(server.accept()[0]) as viewer:
        rig.publish(scene("T1"), grade())
        viewer.until_result("grade")
        assert {message.header_version for message in viewer.latest.values()} == {1}


def test_the_link_tells_a_frozen_scanner_from_a_dead_one_and_reconnects():
    (port,) = free_ports(1)
    with igtl_rig(port) as rig:
        for frames in (1, 2):
            rig.wait_state("down")
            with socket.create_server(("127.0.0.1", port)) as server, Peer(server.accept()[0]) as plus:
                plus.send(igtl.status() * 2)
                rig.wait_state("frozen")
                plus.send(igtl.image("RF", PIXELS))
                rig.wait(Frame, frames)
                assert rig.of(LinkChange)[-1].state == "connected"


def test_a_viewers_keep_alives_do_not_freeze_the_link():
    with igtl_rig() as rig, Peer.connect(rig.port) as viewer:
        viewer.send(igtl.status() * 5 + igtl.points([], []))
        rig.wait(Targets)
        assert rig.of(LinkChange)[-1].state == "connected"


def test_only_allowed_peers_are_heard_or_told_anything():
    with igtl_rig(allow=["127.0.0.2", "127.0.1.0/24"]) as rig:
        with Peer.connect(rig.port, source="127.0.0.3") as stranger:
            assert stranger.read() is None
        assert "127.0.0.3" in rig.wait_drop("not_allowed").detail
        for source in ("127.0.0.2", "127.0.1.9"):
            with Peer.connect(rig.port, source) as known:
                known.until("Sonograde")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"listen": "0.0.0.0:18945"}, "add `allow"),
        ({"listen": "[::]:18945"}, "add `allow"),
        ({"listen": "room-2:18945", "allow": []}, "add `allow"),
        ({"listen": "0.0.0.0:18945", "allow": ["0.0.0.0/0"]}, "lets everyone in"),
        ({"listen": "127.0.0.1:18945", "allow": "viewer"}, "must be an IP address"),
        ({"listen": "18945"}, "HOST:PORT"),
        ({"listen": "127.0.0.1:1", "connect": "127.0.0.1:2"}, "either"),
        ({}, "either"),
    ],
)
def test_an_unprotected_or_unclear_table_is_refused(table, words):
    with pytest.raises(InputError, match=words):
        parse_site({"igtl": [table]}, "site.toml")


def test_a_port_in_use_is_named(server):
    address = f"127.0.0.1:{server.getsockname()[1]}"
    with pytest.raises(InputError, match=f"{address}.*in use"):
        IgtlLink(IgtlSettings(listen=address), print, State())
