"""The `[console]` section of the site file."""

from sonograde.streamer.settings import Section


class ConsoleSettings(Section):
    listen: str = "127.0.0.1:8080"
