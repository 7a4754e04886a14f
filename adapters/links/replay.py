"""Plays events at the pace at which they once arrived."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sonograde.streamer.events import Command, Event, Frame, Mark, Pose, Resume
from sonograde.streamer.tracking import shares_clock


def paced(events: Iterable[Event], speed: float) -> Iterator[Event]:
    """Yield the events that a link can carry, each when it is due. The clock starts at the first frame.

    All are timed by that one clock, so a late event does not delay those after it.
    """
    start_s: float | None = None
    for event in events:
        if isinstance(event, Resume) and start_s is not None:  # the clock may have started again
            start_s += (event.last_arrival - event.arrival) / speed
        if not isinstance(event, Frame | Pose | Command):
            continue
        if start_s is not None:
            time.sleep(max(0, start_s + event.arrival / speed - time.perf_counter()))
        elif isinstance(event, Frame):
            start_s = time.perf_counter() - event.arrival / speed
        yield event


def as_new_case(events: Iterable[Event]) -> Iterator[Event]:
    """Prepare a recording's events for sending over one connection, as a case of their own.

    A pose that came by another link, on another clock, loses its time, so that it is still paired with frames
    by its arrival.
    """
    yield Mark(arrival=0, what="case")
    frame: Frame | None = None
    for event in events:
        frame = event if isinstance(event, Frame) else frame
        if isinstance(event, Pose) and frame and event.link != frame.link and not shares_clock(event, frame):
            event = replace(event, time=0)
        elif isinstance(event, Command):
            event = replace(event, case=None)
        yield event
