"""Recordings made without a service."""

from sonograde.adapters.recording.recorder import Recorder
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End
from sonograde.streamer.results import Scene


def record(folder, site, models, events, map_every=1):
    """Run the events as the scheduler would, mapping after every so many. Returns the files, in order."""
    engine = Engine(site, models)
    recorder = Recorder(site.model_copy(update={"recordings": folder, "reserve_gb": 0}), models)
    case, arrival = 1, 0.0

    def push(event, maps):
        nonlocal case
        results = engine.push(event)
        newest = max((result.case for result in results if isinstance(result, Scene)), default=case)
        recorder.took(event, results, engine.carry_over() if newest != case else None)
        case = newest
        for stream in ("rf", "dce") if maps else ():
            while refresh := engine.refresh(stream):
                recorder.mapping(refresh)
                recorder.mapped(refresh, engine.accept(refresh, refresh.run()))

    for count, event in enumerate(events, 1):
        arrival = event.arrival
        push(event, count % map_every == 0)
    push(End(arrival=arrival), True)
    recorder.close(timeout_s=60)
    return sorted(folder.glob("*.mcap"))
