"""Replays a recording and compares what the engine says now with what the service said then."""

from collections.abc import Callable
from typing import get_args

from sonograde.adapters.recording.comparison import Comparison, Outcome
from sonograde.adapters.recording.entries import Gap, MapsMade, MapsTaken
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site, read_models
from sonograde.models.folder import ModelFolder
from sonograde.models.risk import RISK
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Event, Frame, ModelChange
from sonograde.streamer.results import Result


def check_recording(
    recording: Recording,
    site: Site | None = None,
    on_result: Callable[[Result], None] | None = None,
    on_frame: Callable[[], None] | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> Outcome:
    """Push the recorded events through a new engine, and compare its results with the recorded ones.

    With `site`, its settings and models stand in for the recorded ones. `on_result` is given every replayed
    result, `on_event` every event before its results, and `on_frame` is called after each frame.
    """
    models, followed = _choose_models(recording, site)
    engine = Engine(site or recording.site, models, recording.methods, contain_faults=True)
    comparison = Comparison(recording)
    publish = on_result or (lambda result: None)
    arrival, ended = 0.0, False
    for entry in recording.within_case(*get_args(Event), Result, MapsTaken, MapsMade, Gap):
        replayed: list[Result] = []
        if isinstance(entry, MapsTaken):
            refresh = engine.refresh(entry.stream)
            maps = refresh.run() if refresh else []
            comparison.maps_taken(entry, maps)
            replayed += engine.accept(refresh, maps) if refresh else []
        elif not isinstance(entry, Event):
            comparison.recorded(entry)
        elif not isinstance(entry, ModelChange) or entry.stream in followed:
            if on_event:
                on_event(entry)
            replayed = engine.push(entry)
            comparison.replayed(entry, replayed)
            arrival, ended = entry.arrival, isinstance(entry, End)
            if on_frame and isinstance(entry, Frame):
                on_frame()
        for result in replayed:
            publish(result)
    comparison.settle()
    if on_result:
        for result in [*([] if ended else engine.push(End(arrival=arrival))), *engine.make_maps()]:
            on_result(result)
    comparison.outcome.losses = recording.losses
    return comparison.outcome


def _choose_models(recording: Recording, site: Site | None) -> tuple[dict[str, ModelFolder], set[str]]:
    """Return the models to start with, and the streams whose reloads are followed.

    A site file names one model for a stream. If the case used it at any time, that is the site which made
    the recording, and the recorded succession of models holds.
    """
    followed = {*recording.site.streams, RISK}
    if site is None:
        return recording.folders, followed
    given = read_models(site)
    reloads = (entry for entry in recording.entries(ModelChange) if isinstance(entry, ModelChange))
    used = {*recording.models.values(), *(reload.folder.identity for reload in reloads)}
    followed = {stream for stream, folder in given.items() if folder.identity in used}
    models = {stream: folder for stream, folder in given.items() if stream not in followed}
    models |= {stream: folder for stream, folder in recording.folders.items() if stream in followed}
    return models, followed
