"""The `[zmq]` section of the site file."""

from sonograde.streamer.settings import Section


class ZmqSettings(Section):
    frames: str = "tcp://127.0.0.1:5555"
    results: str = "tcp://127.0.0.1:5556"
