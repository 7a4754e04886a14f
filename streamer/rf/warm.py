"""A tiny made-up hold that takes the stream through every kernel, so that no real frame waits for one."""

import numpy as np
from numpy.typing import DTypeLike

from sonograde.streamer.events import Frame
from sonograde.streamer.results import PlacedTarget
from sonograde.streamer.settings import Linear, RfSettings
from sonograde.streamer.stream import Shot

_LOST = 50


def rehearse(
    settings: RfSettings, dtype: DTypeLike, iq: bool
) -> tuple[RfSettings, list[Shot], list[PlacedTarget]]:
    """Settings at the site's rate, a window of shots with one lost, and a target."""
    random = np.random.default_rng(0)
    still = random.normal(0, 1000, (4, 512))
    shots = []
    for number in range(100):
        time = number / settings.frame_rate_hz
        pixels = (still + random.normal(0, 1, still.shape)).astype(dtype)
        frame = Frame(arrival=time, device=settings.device, time=time, pixels=pixels)
        shots.append(
            Shot(frame=frame, time=time, clock_s=time, stamped=True, stepped=False, plane_to_world=np.eye(4))
        )
    del shots[_LOST]
    tiny = RfSettings(
        samples="iq_interleaved" if iq else "real",
        frame_rate_hz=settings.frame_rate_hz,
        geometry=(Linear(width_mm=3, depth_mm=(0, 12)),),
    )
    return tiny, shots, [PlacedTarget(name="rehearsal", position_mm=(0, 6, 0))]
