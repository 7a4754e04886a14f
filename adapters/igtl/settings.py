"""An `[[igtl]]` table of the site file."""

from sonograde.streamer.settings import Section


class IgtlSettings(Section):
    connect: str | None = None
    listen: str | None = None
