"""A tiny made-up hold, which takes the stream through all its kernels before a real frame comes."""

import numpy as np
from numpy.typing import DTypeLike

from sonograde.models.rf.baseband import Signal
from sonograde.streamer.events import Frame
from sonograde.streamer.results import PlacedTarget
from sonograde.streamer.settings import Linear, RfSettings
from sonograde.streamer.stream import PlacedFrame

_LOST = 50
"""This frame is left out, so that the kernel that bridges a gap runs too."""


def made_up_hold(
    rate_hz: float, signal: Signal, dtype: DTypeLike
) -> tuple[RfSettings, list[PlacedFrame], list[PlacedTarget]]:
    """Return settings at the site's rate, a window of frames with one lost, and a target."""
    random = np.random.default_rng(0)
    if signal == "bmode":
        still = random.uniform(20, 200, (60, 32))
        tiny = RfSettings(
            samples="bmode", frame_rate_hz=rate_hz, spacing_mm=0.2, origin_px=(16, 0), dynamic_range_db=50
        )
    else:
        still, geometry = random.normal(0, 1000, (4, 512)), (Linear(width_mm=3, depth_mm=(0, 12)),)
        tiny = RfSettings(
            samples="iq_interleaved" if signal == "iq" else "real", frame_rate_hz=rate_hz, geometry=geometry
        )
    frames = []
    for number in range(100):
        time = number / rate_hz
        pixels = (still + random.normal(0, 1, still.shape)).astype(dtype)
        frame = Frame(arrival=time, device=tiny.device, time=time, pixels=pixels)
        frames.append(
            PlacedFrame(
                frame=frame, time=time, clock_s=time, stamped=True, stepped=False, plane_to_world=np.eye(4)
            )
        )
    del frames[_LOST]
    return tiny, frames, [PlacedTarget(name="warm-up", position_mm=(0, 6, 0))]
