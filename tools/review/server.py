"""Serves the console's page for a recording. It answers only questions, and opens no other port.

The server has no position of its own. Each request names its time, so two pages can review side by side.
"""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import TypeVar

from pydantic import BaseModel, FiniteFloat, Json, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sonograde.adapters.console.guard import Guard, Refusals
from sonograde.adapters.console.listener import WebServer
from sonograde.adapters.console.page_files import page_route, read_page_files
from sonograde.adapters.console.queries import curve_query
from sonograde.adapters.console.update import Pull, encode_update
from sonograde.adapters.links.address import Address
from sonograde.adapters.links.tcp import listen
from sonograde.adapters.recording.reader import Recording
from sonograde.streamer.results import as_plain
from sonograde.tools.review.curves import Curves
from sonograde.tools.review.index import ResultIndex
from sonograde.tools.review.pictures import Pictures

_Query = TypeVar("_Query", bound=BaseModel)
_PICTURE_WAIT_S = 0.5
"""If drawing a frame takes longer, as the first does, the recorded picture is sent."""


class _MomentQuery(BaseModel):
    at: FiniteFloat
    pull: Json[Pull]
    playing: bool = False
    """Asks for the picture of the newest RF frame, in place of the last one that was recorded."""


class _CurveQuery(BaseModel):
    at: FiniteFloat


class Review:
    """The review of one recording, on loopback."""

    def __init__(self, recording: Recording, port: int = 0) -> None:
        """Read the recording and start serving. Port 0 is a free one."""
        with listen(Address("127.0.0.1", port), "the review") as listener:  # before the wait, if it is taken
            self._index, self._curves = ResultIndex(recording), Curves(recording)
            listening = listener.dup()
        self.losses, self._pictures = self._index.losses, Pictures(self._index)
        self._prepare_first_curves()
        page_files = read_page_files(review=True)
        address = Address(*listening.getsockname())
        self.url = f"http://{address}/"
        routes = [
            Route("/timeline", self._timeline),
            Route("/moment", self._moment),
            Route("/curve", self._curve),
            page_route(page_files),
        ]
        guard = Guard(Starlette(routes=routes), address, None, page_files["sign-in.html"], Refusals())
        self._web_server = WebServer(guard, listening, None, asyncio.SelectorEventLoop())

    def close(self) -> None:
        self._curves.close()
        self._web_server.close()
        self._pictures.close()
        self._index.close()

    def _prepare_first_curves(self) -> None:
        """Replay the first bolus up to where a jump to it goes, while the page opens."""
        boluses = (each for each in self._index.timeline.episodes if each.kind == "bolus")
        if shown := next(filter(None, (self._index.bolus_shown_at(each.end_s) for each in boluses)), None):
            self._curves.prepare(*shown)

    async def _timeline(self, request: Request) -> Response:
        timeline, recording = self._index.timeline, self._index.recording
        return JSONResponse(
            {
                "started": f"{recording.opening.started:%Y-%m-%d %H:%M:%S}",
                "duration_s": timeline.duration_s,
                "episodes": [asdict(episode) for episode in timeline.episodes],
                "losses": self.losses,
            }
        )

    async def _moment(self, request: Request) -> Response:
        query = _parse(_MomentQuery, request, '/moment?at=12.5&pull={"maps":["rf.bmode"]}')
        results = self._index.results_at(query.at, query.pull.maps)
        if query.playing:
            renewed = asyncio.wrap_future(self._pictures.renew(results, query.at))
            with suppress(TimeoutError):
                results = await asyncio.wait_for(renewed, _PICTURE_WAIT_S)
        return Response(encode_update(results, query.pull), media_type="application/octet-stream")

    async def _curve(self, request: Request) -> Response:
        query = _parse(_CurveQuery, request, "/curve?at=12.5&x=2&y=15&z=0")
        place = curve_query(request.query_params)
        if (shown := self._index.bolus_shown_at(query.at)) is None:
            return JSONResponse(None)
        curve = await asyncio.wrap_future(self._curves.curve_at(*shown, place))
        return JSONResponse(as_plain(curve))


def _parse(kind: type[_Query], request: Request, example: str) -> _Query:
    try:
        return kind.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise HTTPException(400, f"Ask as in {example}") from error
