"""Measures whether a day has slowed the service, by timing it beside one that has just started.

A shared host's speed drifts by more than the limit within minutes, and patients and links differ in their
cost, so the day's first cases are no baseline for its last. The two services get the same frames in turn.
"""

import time
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.site import site_text
from sonograde.streamer.events import Mark
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.viewer import Viewer, median_and_p99
from sonograde.tools.simulator.procedure import Procedure

_TURN_S = 0.02
"""Each service has this long for a frame's grades and maps, before the other gets the frame."""


def latency_beside_fresh_service(
    aged: LocalService, viewer: Viewer, procedure: Procedure, folder: Path
) -> tuple[float, float]:
    """Play the procedure's first hold to `aged`, whose `viewer` is given, and to a new service in `folder`.

    Returns the median grade latency of each, in ms. Frames go over OpenIGTLink and grades come over ZeroMQ,
    so that both links are timed.
    """
    hold = list(takewhile(lambda event: not isinstance(event, Mark), procedure.events(0)))
    folder.mkdir()
    with ExitStack() as stack:
        site = site_text(procedure.site(folder / "recordings"))
        fresh = stack.enter_context(LocalService(folder, site, console_port=0))
        viewers = viewer, stack.enter_context(Viewer(fresh.results_url("zmq")))
        senders = [stack.enter_context(open_sender(each.frames_url("igtl"))) for each in (aged, fresh)]
        for event in hold:
            for each, sender in zip(viewers, senders, strict=True):
                each.send(sender, event)
                time.sleep(_TURN_S)
        for each in viewers:
            each.wait_for_accounts()
        aged_ms, fresh_ms = (median_and_p99(each.latencies_ms("grade", "RF"))[0] for each in viewers)
    return aged_ms, fresh_ms
