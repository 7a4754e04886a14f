"""`sonograde demo` starts the real service and plays a simulated procedure to it."""

import json
import math
import signal
import sys
import tempfile
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import click
from rich.console import Console
from rich.table import Table

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import paced
from sonograde.adapters.links.wire import Received
from sonograde.adapters.site import site_text
from sonograde.models.errors import InputError
from sonograde.models.pathology import parse_pathology
from sonograde.streamer.events import Mark
from sonograde.tools.commands.number import Number
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.viewer import Fields, Viewer, median_and_p99
from sonograde.tools.simulator.fusion import MISSED, FusionProcedure, centre_mm
from sonograde.tools.simulator.procedure import BENIGN

_START_S = 200.0
"""The scanner's clock at the start. A time of 0 would mean that it has no clock."""
_PAGE_WAIT_S = 20.0
_FOUND_WITHIN_MM = 2.0
_OFFER = "The procedure is over. Press Enter for its report and its review, or Ctrl-C to end."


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
    """Run the real service against a simulated, tracked probe: a hold and a core at each of three MRI
    lesions, then a contrast bolus.

    With the console, it ends by offering the procedure's report and its review. Headless, it exits with 1 if
    a grade is wrong, the cancer that the MRI missed is not suggested, or a frame is lost.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the service is stopped too
    click.echo("Starting the service. The first start compiles its kernels, which takes some 15 s.", err=True)
    with tempfile.TemporaryDirectory(prefix="sonograde-demo-") as name:
        folder = Path(name)
        recordings = record.resolve() if record else None if headless else folder / "recordings"
        procedure, earlier = FusionProcedure(), _recordings_in(recordings)
        service = LocalService(folder, site_text(procedure.site(recordings)), None if headless else port)
        on_result = _print_json if as_json else lambda received: None
        if headless:
            with service, Viewer(service.results_url("zmq"), on_result) as viewer:
                _play(procedure, service, viewer, speed or 5)
                viewer.wait_for_accounts()
                viewer.wait(lambda: bool(_suggestions(viewer)), 10)  # they come with the final map
                passed = _summarise(procedure, viewer, Console(stderr=as_json, highlight=False))
            _name_commands(sorted(_recordings_in(recordings) - earlier))
            raise SystemExit(0 if passed else 1)
        with suppress(KeyboardInterrupt):
            with service, Viewer(service.results_url("zmq"), on_result) as viewer:
                _open_console(service, no_browser)
                _play(procedure, service, viewer, speed or 1)
                click.echo(_OFFER, err=True)
                sys.stdin.readline()
            if not (made := sorted(_recordings_in(recordings) - earlier)):
                raise InputError(f"Nothing could be recorded in {recordings}. Try --record on another disk.")
            _report_and_review(made[0], no_browser)


def _print_json(received: Received) -> None:
    click.echo(json.dumps(received.fields))


def _recordings_in(folder: Path | None) -> set[Path]:
    return set(folder.glob("*.mcap")) if folder else set()


def _open_console(service: LocalService, no_browser: bool) -> None:
    """Open the console, and give a page some time to connect, so that it misses none of the procedure."""
    click.echo(f"The console is at {service.console_url} (Ctrl-C ends the demo).", err=True)
    if not no_browser:
        webbrowser.open(service.console_url)
    opener, deadline = build_opener(ProxyHandler({})), time.monotonic() + _PAGE_WAIT_S
    while time.monotonic() < deadline:
        with opener.open(f"{service.console_url}metrics", timeout=_PAGE_WAIT_S) as metrics:
            if b"sonograde_console_viewers 0" not in metrics.read():
                return
        time.sleep(0.2)


def _play(procedure: FusionProcedure, service: LocalService, viewer: Viewer, speed: float) -> None:
    with open_sender(service.frames_url("igtl")) as sender:
        for event in paced(procedure.events(_START_S), speed):
            if isinstance(event, Mark):
                done = f"Core taken from {event.target}." if event.target else "Contrast injected."
                click.echo(f"{event.arrival - _START_S:4.0f} s  {done}", err=True)
            viewer.send(sender, event)


def _name_commands(recordings: list[Path]) -> None:
    for path in recordings:
        click.echo(f'For its report: sonograde report "{path}" --out report.html', err=True)
        click.echo(f'For its review: sonograde review "{path}"', err=True)


def _report_and_review(recording: Path, no_browser: bool) -> None:
    from sonograde.tools.commands import report, review  # a headless demo needs neither

    context, page = click.get_current_context(), recording.with_suffix(".html")
    context.invoke(report.command, recording=recording, out=page)
    if not no_browser:
        webbrowser.open(page.as_uri())
    context.invoke(review.command, recording=recording, no_browser=no_browser)


def _suggestions(viewer: Viewer) -> list[Fields]:
    """Return the suggestions of the final contrast map."""
    return list(viewer.latest.get(("suggestions", "dce.malignancy"), {}).get("suggestions", []))


def _summarise(procedure: FusionProcedure, viewer: Viewer, console: Console) -> bool:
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
        shown = ["none" if score is None else f"{score:.2f}" for score in scores]
        if spot.tilt_deg == procedure.bolus_tilt_deg:
            agrees &= scores[1] is not None and (scores[1] < 0.5) == (spot.gleason == BENIGN)
        else:
            agrees &= scores[1] is None
            shown[1] = "other plane" if scores[1] is None else shown[1]
        right &= agrees
        table.add_row(spot.name, spot.gleason, grade.get("grade", "none"), *shown, "yes" if agrees else "NO")
    console.print("", table, "")
    places = [each["position_mm"] for each in _suggestions(viewer) if "target" not in each]
    error_mm = min((math.dist(place, centre_mm(MISSED)) for place in places), default=math.inf)
    found = error_mm <= _FOUND_WITHIN_MM
    outcome = f"was suggested {error_mm:.1f} mm from its centre" if found else "was NOT suggested"
    console.print(f"The cancer that the MRI missed {outcome}. Other suggestions: {len(places) - found}.")
    lost = sum(sent - viewer.account(device)["used"] for device, sent in viewer.sent.items())
    console.print(f"Frames: {viewer.sent.total()} sent, {lost} lost.")
    for device in viewer.sent:
        for reason, count in viewer.account(device)["dropped"].items():
            console.print(f"  {device}: {count} dropped as {reason}.")
    for label, what in (("Grade", "grade"), ("Map", "rf.malignancy")):
        median, p99 = median_and_p99(viewer.latencies_ms(what, "RF"))
        console.print(f"{label} latency: median {median:.1f} ms, p99 {p99:.1f} ms.")
    console.print("The patient and the models are simulated. This is no clinical evidence.")
    return right and found and not lost
