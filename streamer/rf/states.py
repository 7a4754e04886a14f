"""The states of a hold, as the operator sees them. `models/rf/hold.py` decides what happens to the hold.

Invariants:

1. The state changes only through `TRANSITIONS`, and each event leads to one state whatever came before.
2. The state is `ok` exactly while the hold has a full window.
3. `moving` names the true cause of a restart, and stays long enough to be read. It then becomes `filling`.
4. Motion alone never restarts a hold: it is undone, and a model refuses what it was not trained on.

    no_signal, bad_signal --usable frame--> filling --window_full--> ok
                                               ^                      |
                                               +--calm-- moving <--restart
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.hold import HoldTracker, Restart, SignalFault
from sonograde.streamer.stream import Condition, PlacedFrame

HoldEvent = Literal[Restart, SignalFault, "frozen", "calm", "window_full"]

_CHECK_THE_LINK = "Hold still; if this goes on, check the link."
TRANSITIONS: Mapping[HoldEvent, Condition] = {
    "frozen": Condition(
        "no_signal", "The scanner keeps sending the same frame. Unfreeze it.", no_tissue=True
    ),
    "no_contact": Condition(
        "bad_signal", "There is no echo from tissue. Bring the probe into contact, with gel.", no_tissue=True
    ),
    "saturated": Condition("bad_signal", "The echoes are clipped. Lower the scanner's gain."),
    "speckle_lost": Condition("moving", "The probe moved to other tissue. Hold it still."),
    "plane_left": Condition("moving", "The probe is sliding or tilting away from its plane. Hold it still."),
    "jolt": Condition("moving", "The tissue jumped, as when the probe slips or a needle fires. Hold still."),
    "needle": Condition("moving", "Something moved in the image, such as the needle. Hold still."),
    "pose_moved": Condition("moving", "The tracker says that the probe moved. Hold it still."),
    "clock_stepped": Condition("filling", "The scanner's clock stepped back. Hold still."),
    "long_gap": Condition("filling", "Frames were lost. Hold still."),
    "frames_lost": Condition("filling", f"Frames were lost. {_CHECK_THE_LINK}"),
    "rate_changed": Condition("filling", f"The frame rate changed. {_CHECK_THE_LINK}"),
    "calm": Condition("filling", "Hold the probe still."),
    "window_full": Condition("ok", progress=1.0),
}


def state_after(state: Condition, event: HoldEvent | None, hold: HoldTracker, clock_s: float) -> Condition:
    """Return the state once the hold has taken a frame at `clock_s`. `event` is what `hold.add` returned."""
    if hold.full:
        event = "window_full"
    elif event is None and state.status != "filling":
        still_shown = state.status == "moving" and clock_s - hold.restart_s <= CONFIG.hold.show_moving_s
        event = None if still_shown else "calm"
    state = TRANSITIONS[event] if event else state
    return (
        replace(state, progress=hold.resampler.progress) if state.status in ("filling", "moving") else state
    )


def unusable_rate(hold: HoldTracker, placed: PlacedFrame, site_rate_hz: float) -> Condition | None:
    """Return why frames at the hold's measured rate can never fill a window, or None if they can."""
    if hold.resampler.mode != "refused":
        return None
    rate_hz = hold.resampler.clock.rate_hz or 0
    if rate_hz < site_rate_hz:
        return Condition(
            "bad_signal",
            f"Frames come at {rate_hz:.1f} a second, slower than the site's {site_rate_hz:g}. "
            "Raise the scanner's frame rate, or lower `frame_rate_hz` and train a model for it.",
        )
    fix = "Check that their times are in seconds." if placed.stamped else "Send them with timestamps."
    return Condition(
        "bad_signal", f"Frames seem to come at {rate_hz:.0f} a second, which no scanner does. {fix}"
    )
