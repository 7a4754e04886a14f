"""`sonograde demo` starts the real service and plays a simulated procedure to it."""

import itertools
import json
import signal
import tempfile
import webbrowser
from contextlib import suppress
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import paced
from sonograde.adapters.links.wire import Received
from sonograde.adapters.site import site_text
from sonograde.models.pathology import parse_pathology
from sonograde.streamer.events import Mark
from sonograde.tools.commands.number import Number
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.viewer import Viewer, median_and_p99
from sonograde.tools.simulator.procedure import BENIGN, Procedure

_CASE_EVERY_S = 200.0
"""The simulated cases start this far apart on the scanner's clock."""
_LINGER_S = 15.0
"""A finished case stays on the console for this long before the next begins."""


@click.command()
@click.option("--headless", is_flag=True, help="Open no console, and end with a summary.")
@click.option("--speed", type=Number(0.1, 100), help="Times real time.  [default: 1, or 5 if headless]")
@click.option("--json", "as_json", is_flag=True, help="Print one result a line.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The console's port.  [default: a free one]"
)
@click.option("--no-browser", is_flag=True, help="Serve the console, but do not open it.")
@click.option("--record", type=click.Path(path_type=Path), metavar="DIR", help="Record the procedure here.")
def command(
    headless: bool, speed: float | None, as_json: bool, port: int, no_browser: bool, record: Path | None
) -> None:
    """Run the real service against a simulated scanner: three holds and cores, then a contrast bolus.

    With the console it repeats until Ctrl-C. Headless, it exits with 1 if a grade is wrong or a frame lost.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the service is stopped too
    procedure = Procedure()
    site = site_text(procedure.site(record and record.resolve()))
    click.echo("Starting the service. The first start compiles its kernels, which takes a minute.", err=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalService(Path(folder), site, None if headless else port) as service,
        Viewer(service.results_url("zmq"), _print_json if as_json else lambda received: None) as viewer,
    ):
        if headless:
            _play(procedure, service, viewer, speed or 5, start=_CASE_EVERY_S)
        else:
            click.echo(f"The console is at {service.console_url} (Ctrl-C ends the demo).", err=True)
            if not no_browser:
                webbrowser.open(service.console_url)
            with suppress(KeyboardInterrupt):
                _repeat(procedure, service, viewer, speed or 1)
            return
        viewer.wait_for_accounts()
        viewer.wait(lambda: viewer.latest.get(("map", "dce.malignancy"), {}).get("final", False), 10)
        if not _summarise(procedure, viewer, Console(stderr=as_json, highlight=False)):
            raise SystemExit(1)


def _print_json(received: Received) -> None:
    click.echo(json.dumps(received.fields))


def _play(procedure: Procedure, service: LocalService, viewer: Viewer, speed: float, start: float) -> None:
    with open_sender(service.frames_url("igtl")) as sender:
        if start > _CASE_EVERY_S:
            sender.send(Mark(arrival=start, what="case"))
        for event in paced(procedure.events(start), speed):
            if isinstance(event, Mark):
                done = f"Core taken from {event.target}." if event.target else "Contrast injected."
                click.echo(f"{event.arrival - start:4.0f} s  {done}", err=True)
            viewer.send(sender, event)


def _repeat(procedure: Procedure, service: LocalService, viewer: Viewer, speed: float) -> None:
    for case in itertools.count(1):
        _play(procedure, service, viewer, speed, start=case * _CASE_EVERY_S)
        viewer.forget_times()
        viewer.wait(lambda: False, _LINGER_S / speed)


def _summarise(procedure: Procedure, viewer: Viewer, console: Console) -> bool:
    """Print each target's result and the latencies. Returns whether all are right and no frame was lost."""
    table = Table(
        "Target", "Truth", "RF grade", "RF score", "Contrast score", "Agrees", box=None, pad_edge=False
    )
    right = True
    for spot in procedure.spots:
        grade = viewer.latest.get(("grade", spot.name), {}).get("pre_core", {})
        perfusion = viewer.latest.get(("perfusion", spot.name), {})
        scores = [reading.get("score") for reading in (grade, perfusion)]
        agrees = grade.get("grade") == parse_pathology(spot.gleason).grade
        agrees &= scores[1] is not None and (scores[1] < 0.5) == (spot.gleason == BENIGN)
        right &= agrees
        shown = ["none" if score is None else f"{score:.2f}" for score in scores]
        table.add_row(spot.name, spot.gleason, grade.get("grade", "none"), *shown, "yes" if agrees else "NO")
    console.print("", table, "")
    lost = sum(sent - viewer.account(device)["used"] for device, sent in viewer.sent.items())
    console.print(f"Frames: {viewer.sent.total()} sent, {lost} lost.")
    for device in viewer.sent:
        for reason, count in viewer.account(device)["dropped"].items():
            console.print(f"  {device}: {count} dropped as {reason}.")
    for label, what in (("Grade", "grade"), ("Map", "rf.malignancy")):
        median, p99 = median_and_p99(viewer.latencies_ms(what, "RF"))
        console.print(f"{label} latency: median {median:.1f} ms, p99 {p99:.1f} ms.")
    console.print("The patient and the models are simulated. This is no clinical evidence.")
    return right and not lost
