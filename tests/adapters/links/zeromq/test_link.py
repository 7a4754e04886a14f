import itertools
import socket
import sys
from collections import Counter
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
import zmq
from zmq.auth import load_certificate

from sonograde.adapters.links.address import parse_address
from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.adapters.links.keys import write_keys
from sonograde.adapters.links.zeromq.link import MAX_PART_BYTES, ZmqLink
from sonograde.adapters.links.zeromq.settings import ZmqSettings
from sonograde.adapters.site import parse_site
from sonograde.models.errors import InputError
from sonograde.streamer.events import Drop, Frame, LinkChange, Mark
from sonograde.streamer.limits import MAX_CLIENTS, MAX_FRAME_BYTES
from sonograde.streamer.results import as_fields
from sonograde.streamer.state import State
from sonograde.tools.harness.local_service import free_ports
from support.links import grade, health, picture, scene, streaming, zmq_rig
from support.service import wait_for

MARK = msgpack.packb({"type": "mark", "what": "case"})
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a connection's bytes")


@pytest.fixture
def connect():
    """Makes plain pyzmq sockets."""
    context, held = zmq.Context(), []

    def connected(kind, endpoint, **options):
        held.append(peer := context.socket(kind))
        for name, value in {"rcvtimeo": 60_000, "sndtimeo": 60_000, **options}.items():
            setattr(peer, name, value)
        peer.connect(endpoint)
        return peer

    yield connected
    context.destroy(0)


def frame_header(time, shape=(4, 6)):
    return msgpack.packb({"type": "frame", "device": "RF", "time": time, "shape": shape, "dtype": "|u1"})


def curve_settings(keys):
    """The service's, and a client's."""
    public, secret = load_certificate(keys / "client.key_secret")
    server = load_certificate(keys / "server.key")[0]
    ours = {"secret_key": keys / "server.key_secret", "client_keys": keys / "clients"}
    return ours, {"curve_serverkey": server, "curve_publickey": public, "curve_secretkey": secret}


def until(subscriber, condition):
    while not condition(fields := msgpack.unpackb(subscriber.recv_multipart()[1])):
        pass
    return fields


def test_frames_sent_at_full_speed_all_arrive_whatever_lies_between(connect):
    with zmq_rig() as rig:
        sender = connect(zmq.PUSH, rig.frames)
        for time in range(1000):
            sender.send_multipart([frame_header(time), bytes(24)])
            sender.send(b"\xc1")
        assert len(rig.wait(Drop, 1000)) == 1000
        assert [frame.time for frame in rig.of(Frame)] == list(range(1000))
        assert rig.of(Frame)[0].pixels.flags.carray


def test_a_fault_in_the_parser_costs_one_message(connect, monkeypatch):
    with zmq_rig() as rig:
        sender = connect(zmq.PUSH, rig.frames)
        with monkeypatch.context() as patch:
            patch.setattr("sonograde.adapters.links.zeromq.zmtp.event_from", lambda *_: 1 / 0)
            sender.send(MARK)
            rig.wait_drop("internal_error")
        sender.send(MARK)
        rig.wait(Mark)


@pytest.mark.parametrize("curve", [False, True])
def test_the_largest_frames_are_taken_and_a_larger_part_cuts_its_sender_off(connect, keys, curve):
    ours, theirs = curve_settings(keys) if curve else ({}, {})
    largest = bytes(MAX_FRAME_BYTES)
    with zmq_rig(**ours) as rig:
        sender = connect(zmq.PUSH, rig.frames, **theirs)
        for time in range(3):
            sender.send_multipart([frame_header(time, (8192, 8192)), largest], copy=False)
        rig.wait(Frame, 3)
        sender.send_multipart([frame_header(3), bytes(MAX_PART_BYTES + 1)], copy=False)
        assert "a part over 64 MiB" in rig.wait_drop("too_large").detail
        sender.send(MARK)  # it comes back by itself
        rig.wait(Mark)
        sender.close()
        wait_for(lambda: not rig.of(LinkChange)[-1].peers)
        assert len(rig.of(Drop)) == 1


@pytest.mark.parametrize("curve", [False, pytest.param(True, marks=ON_LINUX)])
def test_a_message_without_end_cuts_its_sender_off_while_another_goes_on(connect, keys, curve):
    ours, theirs = curve_settings(keys) if curve else ({}, {})
    with zmq_rig(**ours) as rig:
        other = connect(zmq.PUSH, rig.frames, **theirs)
        with streaming(other.send, itertools.repeat(MARK)) as sent:
            connect(zmq.PUSH, rig.frames, **theirs).send_multipart([bytes(1 << 20)] * 2000, copy=False)
            assert "a message over 96 MiB" in rig.wait_drop("too_large").detail
            rig.wait(Mark, len(sent) + 5)
    assert len(rig.of(Drop)) == 1


@pytest.mark.parametrize(
    ("port", "kind"), [("frames", b"PUSH"), pytest.param("results", b"SUB", marks=ON_LINUX)]
)
def test_a_message_of_endless_empty_parts_is_cut_off_early(connect, port, kind):
    ready = b"\5READY\x0bSocket-Type\0\0\0%c%b" % (len(kind), kind)
    greeting = b"\xff" + bytes(8) + b"\x7f\3\0" + b"NULL".ljust(52, b"\0")
    with zmq_rig() as rig, socket.create_connection(parse_address(getattr(rig, port)), 60) as peer:
        peer.sendall(greeting)
        with peer.makefile("rb") as answer:
            answer.read(len(greeting))
            peer.sendall(b"\4%c%b" % (len(ready), ready))
            assert answer.read(8)[2:] == b"\5READY"
        with pytest.raises(ConnectionError):
            for _ in range(400):  # 26 MB, which libzmq would make 800
                peer.sendall(b"\1\0" * 32768)
        rig.wait_drop("too_large")
        connect(zmq.PUSH, rig.frames).send(MARK)
        rig.wait(Mark)


def test_a_sender_with_heartbeats_stays_connected(connect):
    with zmq_rig() as rig:
        sender = connect(zmq.PUSH, rig.frames, heartbeat_ivl=20, heartbeat_timeout=400)
        with streaming(sender.send, itertools.repeat(MARK), rate_hz=20):
            rig.wait(Mark, 15)
        assert [change.peers for change in rig.of(LinkChange) if change.link == rig.frames_url] == [0, 1]


@pytest.mark.parametrize("wrong", ["kind", "mechanism"])
def test_a_peer_that_is_no_plain_sender_is_refused(connect, keys, wrong):
    with zmq_rig() as rig:
        if wrong == "kind":
            connect(zmq.PUB, rig.frames)
        else:
            connect(zmq.PUSH, rig.frames, **curve_settings(keys)[1]).send(MARK)
        rig.wait_drop("not_allowed")
        assert not rig.of(Mark)


def test_a_message_of_many_small_parts_is_one_drop(connect):
    with zmq_rig() as rig:
        sender = connect(zmq.PUSH, rig.frames)
        sender.send_multipart([frame_header(1), *[bytes(24)] * 1000])
        sender.send(MARK)
        rig.wait(Mark)
        assert [(drop.device, drop.reason) for drop in rig.of(Drop)] == [("RF", "malformed")]


def test_a_sender_that_leaves_at_once_loses_nothing(connect):
    with zmq_rig() as rig:
        sender = connect(zmq.PUSH, rig.frames)
        for time in range(300):
            sender.send_multipart([frame_header(time, (64, 64)), bytes(4096)])
        sender.close(60_000)
        assert len(rig.wait(Frame, 300)) == 300 and not rig.of(Drop)


@pytest.mark.parametrize("port", ["frames", "results"])
def test_peers_that_never_shake_hands_cannot_use_up_the_handles(port):
    with zmq_rig() as rig, ExitStack() as stack:
        for _ in range(2 * MAX_CLIENTS + 1):
            last = stack.enter_context(socket.create_connection(parse_address(getattr(rig, port)), 60))
        rig.wait_drop("too_many_clients")
        while last.recv(100):
            pass


def test_every_new_subscriber_gets_the_state_that_it_asks_for(connect):
    with zmq_rig() as rig:
        state = [scene("T1"), grade(), picture(pixels=np.arange(6, dtype="f4").reshape(2, 3))]
        rig.state.update(state)
        for _ in range(2):
            subscriber = connect(zmq.SUB, rig.results, subscribe=b"")
            for result in state:
                topic, fields, *pixels = subscriber.recv_multipart()
                assert (topic.decode(), msgpack.unpackb(fields)) == (result.type, as_fields(result))
            assert pixels == [state[-1].pixels.tobytes()]
        assert connect(zmq.SUB, rig.results, subscribe=b"grade").recv_multipart()[0] == b"grade"


def test_a_subscriber_gets_every_grade_although_another_never_reads(connect):
    large = np.zeros((256, 256), np.uint8)
    with zmq_rig() as rig:
        rig.state.update([scene("T1")])
        stuck = connect(zmq.SUB, rig.results, subscribe=b"", rcvhwm=1)
        stuck.recv_multipart()
        healthy = connect(zmq.SUB, rig.results, subscribe=b"")
        healthy.recv_multipart()
        for start in range(0, 1000, 50):
            for time in range(start, start + 50):
                rig.publish(grade(time=time), picture(time=time, pixels=large))
            for time in range(start, start + 50):
                assert until(healthy, lambda fields: fields["type"] == "grade")["time"] == time
        # What was kept for the other is bounded.
        kept = 0
        while stuck.poll(200):
            kept += bool(stuck.recv_multipart())
        assert kept < 1000


def test_a_subscriber_that_falls_behind_is_counted_and_has_the_state_once_it_catches_up(connect):
    with zmq_rig() as rig:
        rig.state.update([scene("T1"), grade()])
        slow = connect(zmq.SUB, rig.results, subscribe=b"", rcvhwm=1, rcvbuf=4096)
        slow.recv_multipart()
        rig.publish(*[picture(pixels=np.zeros((256, 256), np.uint8))] * 2000)
        rig.wait_drop("slow_subscriber")
        with streaming(rig.publish, itertools.repeat(scene()), rate_hz=10):
            assert until(slow, lambda fields: fields["type"] == "scene")["targets"] == []


def test_a_burst_of_results_longer_than_the_queue_reaches_a_prompt_subscriber_whole(connect):
    with zmq_rig() as rig:
        rig.state.update([scene("T1")])
        prompt = connect(zmq.SUB, rig.results, subscribe=b"", rcvhwm=0)
        prompt.recv_multipart()
        rig.publish(*[grade(time=time) for time in range(4000)])
        times = [msgpack.unpackb(prompt.recv_multipart()[1]).get("time") for _ in range(4000)]
        assert times == list(range(4000)) and not rig.of(Drop)


def test_two_senders_to_one_port_are_told_apart(connect):
    with zmq_rig() as rig:
        for sender in (connect(zmq.PUSH, rig.frames), connect(zmq.PUSH, rig.frames)):
            for time in (1, 2):
                sender.send_multipart([frame_header(time), bytes(24)])
        assert sorted(Counter(frame.link for frame in rig.wait(Frame, 4)).values()) == [2, 2]


def test_closing_delivers_the_last_results(connect):
    with zmq_rig() as rig:
        rig.publish(scene())
        subscriber = connect(zmq.SUB, rig.results, subscribe=b"")
        subscriber.recv_multipart()
        rig.publish(health("The service has stopped."))
    assert until(subscriber, lambda fields: fields["type"] == "health")["problems"]


def test_clients_beyond_the_limit_are_refused_until_one_leaves(connect):
    with zmq_rig() as rig:
        senders = [connect(zmq.PUSH, rig.frames) for _ in range(MAX_CLIENTS)]
        for sender in senders:
            sender.send(MARK)
        rig.wait(Mark, MAX_CLIENTS)
        late = connect(zmq.PUSH, rig.frames)
        late.send(MARK)
        rig.wait_drop("too_many_clients")
        assert len(rig.of(Mark)) == MAX_CLIENTS
        late.close(0)
        senders[0].close(0)
        rig.wait_state("connected", MAX_CLIENTS - 1)
        connect(zmq.PUSH, rig.frames).send(MARK)
        rig.wait(Mark, MAX_CLIENTS + 1)


@pytest.fixture
def keys(tmp_path):
    write_keys(tmp_path, ["localhost"])
    return tmp_path


def test_with_curve_only_a_listed_key_is_heard_or_told_anything(connect, keys):
    with zmq_rig(secret_key=keys / "server.key_secret", client_keys=keys / "clients") as rig:
        rig.publish(scene("T1"))
        public, secret = zmq.curve_keypair()
        server = load_certificate(keys / "server.key")[0]
        unlisted = {"curve_serverkey": server, "curve_publickey": public, "curve_secretkey": secret}
        subscribers = []
        for credentials in ({}, unlisted):
            connect(zmq.PUSH, rig.frames, **credentials).send(MARK)
            subscribers.append(connect(zmq.SUB, rig.results, subscribe=b"", **credentials))
        wait_for(lambda: len({(drop.device, drop.detail) for drop in rig.of(Drop)}) == 4)
        with (
            open_sender(rig.frames_url, keys=keys) as sender,
            open_receiver(rig.results_url, keys=keys) as viewer,
        ):
            sender.send(Mark(arrival=0, what="bolus"))
            assert viewer.receive(60).fields["type"] == "scene"
            assert [mark.what for mark in rig.wait(Mark)] == ["bolus"]
        assert {drop.reason for drop in rig.of(Drop)} == {"not_allowed"}
        assert not any(subscriber.poll(0) for subscriber in subscribers)


@pytest.mark.parametrize(
    ("secret_key", "client_keys", "words"),
    [
        ("server.key", "clients", "holds no secret key"),
        ("absent", "clients", "Cannot read"),
        ("console.crt", "clients", "Cannot read"),
        ("server.key_secret", "empty", "no client's .key file"),
    ],
)
def test_wrong_key_files_are_named(keys, secret_key, client_keys, words):
    (keys / "empty").mkdir()
    with pytest.raises(InputError, match=words):
        zmq_rig(secret_key=keys / secret_key, client_keys=keys / client_keys).__enter__()


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"frames": "tcp://*:5555"}, "needs CURVE"),
        ({"frames": "tcp://127.0.0.1:5555", "results": "tcp://0.0.0.0:5556"}, "needs CURVE"),
        ({"frames": "tcp://eth0:5555"}, "needs CURVE"),
        ({"frames": "tcp://0.0.0.0:5555", "secret_key": "key"}, "needs both"),
        ({"frames": "ipc://frames"}, "must be tcp"),
        ({"frames": "tcp://localhost:1", "results": "127.0.0.1:1"}, "a port of their own"),
    ],
)
def test_an_unprotected_or_unclear_section_is_refused(section, words):
    with pytest.raises(InputError, match=words):
        parse_site({"zmq": section}, "site.toml")


def test_only_the_ports_that_are_named_are_opened():
    assert ZmqSettings(frames="127.0.0.1:7000").results is None
    assert ZmqSettings().results == "tcp://127.0.0.1:5556"


def test_a_port_in_use_is_named_and_the_other_is_let_go():
    (free,) = free_ports(1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{address}.*in use"):
            ZmqLink(ZmqSettings(frames=f"127.0.0.1:{free}", results=address), [].append, State())
    socket.create_server(("127.0.0.1", free)).close()
