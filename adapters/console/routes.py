"""What the console answers at each address, once the guard has let a request through."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Annotated, cast

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute

from sonograde.adapters.console.controls import Controls
from sonograde.adapters.console.feed import STALL_S, Feed
from sonograde.adapters.console.guard import Refusals
from sonograde.adapters.console.listener import MAX_REQUEST_BYTES
from sonograde.adapters.console.metrics import Metrics
from sonograde.adapters.console.page_files import media_type
from sonograde.models.errors import InputError
from sonograde.streamer.events import Point
from sonograde.streamer.results import Curve, Health, as_plain
from sonograde.streamer.state import State

_Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
_POSITION: TypeAdapter[Point] = TypeAdapter(tuple[_Coordinate, _Coordinate, _Coordinate])
_GIVEN_AT: TypeAdapter[float | None] = TypeAdapter(FiniteFloat | None)
_STALLED = "The service has stalled."


@dataclass(frozen=True, kw_only=True)
class Routes:
    controls: Controls
    state: State
    curve_at: Callable[[Point], Future[Curve | None]]
    reload: Callable[[], str]
    feed: Feed
    refusals: Refusals
    page_files: Mapping[str, bytes]
    _reloading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def app(self) -> Starlette:
        routes = [
            WebSocketRoute("/stream", self.feed.serve),
            Route("/control", self._control, methods=["POST"]),
            Route("/reload", self._reload, methods=["POST"]),
            Route("/curve", self._curve),
            Route("/healthz", self._healthz),
            Route("/metrics", self._metrics),
            Route("/{name:path}", self._page_file),
        ]
        handlers = {InputError: _bad_input, ClientDisconnect: _bad_input}
        return Starlette(routes=routes, exception_handlers=handlers)

    @property
    def _health(self) -> Health | None:
        return cast(Health | None, self.state.get("health"))

    async def _page_file(self, request: Request) -> Response:
        name = request.path_params["name"] or "index.html"
        if name not in self.page_files:
            raise HTTPException(404)
        return Response(self.page_files[name], media_type=media_type(name))

    async def _control(self, request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_REQUEST_BYTES:
                self.refusals.note("too_large")
                raise HTTPException(413, f"A control holds at most {MAX_REQUEST_BYTES} bytes.")
        if self.feed.stalled:
            raise HTTPException(503, _STALLED)
        try:
            given_at = _GIVEN_AT.validate_python(request.query_params.get("given_at"))
        except ValidationError as error:
            raise InputError("`given_at` must be a time in seconds, on the clock of an update.") from error
        await self.controls.take(body, given_at)
        return Response(status_code=204)

    async def _reload(self, request: Request) -> Response:
        if self._reloading.locked():
            raise HTTPException(409, "The models are being reloaded already.")
        async with self._reloading:
            return PlainTextResponse(await asyncio.wrap_future(_in_background(self.reload)))

    async def _curve(self, request: Request) -> Response:
        try:
            position = _POSITION.validate_python([request.query_params.get(axis) for axis in "xyz"])
        except ValidationError as error:
            raise InputError("Give a world position in millimetres: /curve?x=2&y=15&z=0") from error
        answer = asyncio.wrap_future(self.curve_at(position))
        try:
            return JSONResponse(as_plain(await asyncio.wait_for(answer, STALL_S)))
        except TimeoutError as error:
            raise HTTPException(503, _STALLED) from error

    async def _healthz(self, request: Request) -> Response:
        """Report the health. Only a stall fails, since a silent scanner is no reason for a restart."""
        if self.feed.stalled:
            return JSONResponse({"status": "stalled", "problems": [_STALLED]}, 503)
        problems = health.problems if (health := self._health) else ()
        return JSONResponse({"status": "degraded" if problems else "ok", "problems": problems})

    async def _metrics(self, request: Request) -> Response:
        metrics = Metrics(self._health, self.feed.stalled, self.feed.viewer_count, self.refusals.counts)
        return Response(metrics.as_text(), media_type=CONTENT_TYPE_LATEST)


async def _bad_input(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400)


def _in_background(work: Callable[[], str]) -> Future[str]:
    """Run `work` on a daemon thread. An executor's would keep the process alive behind a blocked disk."""
    outcome: Future[str] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="reload", daemon=True).start()
    return outcome
