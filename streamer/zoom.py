"""Notices a zoom or a change of depth, after which the site's geometry would misplace everything.

What it learns outlives a case: otherwise the next patient's first frame would be trusted at any zoom.
"""

from sonograde.streamer.events import Frame, SizeSeen
from sonograde.streamer.settings import DceSettings, Geometry, RfSettings

Shape = tuple[int, int]


class ZoomGuard:
    def __init__(self, settings: RfSettings | DceSettings) -> None:
        self._device = settings.device
        self._unsized: list[Geometry | None] = []
        self._geometries: dict[Shape, Geometry | None] = {}
        self._scanner_settings: dict[Shape, str] = {}
        if isinstance(settings, RfSettings) and settings.geometry:
            self._unsized = [each for each in settings.geometry if each.shape is None]
            self._geometries = {each.shape: each for each in settings.geometry if each.shape}
        elif settings.shape:
            self._geometries = {settings.shape: None}
        else:
            self._unsized = [None]

    def learn(self, shape: Shape, scanner_settings: str) -> None:
        if shape not in self._geometries and self._unsized:
            self._geometries[shape] = self._unsized.pop()
        if shape in self._geometries and not self._scanner_settings.get(shape):
            self._scanner_settings[shape] = scanner_settings

    def used(self, frame: Frame) -> None:
        """Only a run of frames that the stream could use shows what its frames are like."""
        self.learn(_shape(frame), frame.scanner_settings)

    def problem(self, frame: Frame) -> str | None:
        shape = _shape(frame)
        if shape not in self._geometries and not self._unsized:
            known = " or ".join(f"{rows} × {columns}" for rows, columns in self._geometries)
            return (
                f"Frames are {shape[0]} × {shape[1]}, and the site's geometry is for {known}. "
                "Restore the scanner's depth and zoom."
            )
        if frame.scanner_settings and self._scanner_settings.get(shape, "") not in (
            "",
            frame.scanner_settings,
        ):
            return "The scanner's depth or zoom has changed. Restore it."
        return None

    def geometry(self, frame: Frame) -> Geometry | None:
        shape = _shape(frame)
        return self._geometries[shape] if shape in self._geometries else self._unsized[-1]

    def learned(self, arrival: float) -> list[SizeSeen]:
        return [
            SizeSeen(arrival=arrival, device=self._device, shape=shape, scanner_settings=text)
            for shape, text in self._scanner_settings.items()
        ]


def _shape(frame: Frame) -> Shape:
    return frame.pixels.shape[0], frame.pixels.shape[1]
