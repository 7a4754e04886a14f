"""What the console answers at each address, once the guard has let a request through."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar, cast

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute

from sonograde.adapters.anatomy.files import MAX_ANATOMY_BYTES, UnstatedAxesError
from sonograde.adapters.console.controls import Controls
from sonograde.adapters.console.feed import STALL_S, Feed
from sonograde.adapters.console.guard import Refusals
from sonograde.adapters.console.listener import MAX_REQUEST_BYTES
from sonograde.adapters.console.metrics import Metrics
from sonograde.adapters.console.page_files import page_route
from sonograde.adapters.console.queries import CurveOfRegion, Upload, curve_query
from sonograde.models.errors import InputError
from sonograde.streamer.events import Point
from sonograde.streamer.results import Curve, Health, RegionCurve, as_plain
from sonograde.streamer.state import State

_Outcome = TypeVar("_Outcome")
_GIVEN_AT: TypeAdapter[float | None] = TypeAdapter(FiniteFloat | None)
_STALLED = "The service has stalled."
_REGION_TIMEOUT_S = 10.0
"""A region is measured at low priority, and a large one takes as long as a map."""


@dataclass(frozen=True, kw_only=True)
class Routes:
    """The console's handlers, with all that they ask of the service."""

    controls: Controls
    state: State
    curve_at: Callable[[Point], Future[Curve | None]]
    region_curve: Callable[[Sequence[Point]], Future[RegionCurve | None]]
    reload: Callable[[], str]
    feed: Feed
    refusals: Refusals
    page_files: Mapping[str, bytes]
    _reloading: asyncio.Lock = field(default_factory=asyncio.Lock)
    _loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def app(self) -> Starlette:
        routes = [
            WebSocketRoute("/stream", self.feed.serve),
            Route("/control", self._control, methods=["POST"]),
            Route("/reload", self._reload, methods=["POST"]),
            Route("/anatomy", self._anatomy, methods=["POST"]),
            Route("/curve", self._curve),
            Route("/healthz", self._healthz),
            Route("/metrics", self._metrics),
            page_route(self.page_files),
        ]
        handlers = {InputError: _bad_input, ClientDisconnect: _bad_input}
        return Starlette(routes=routes, exception_handlers=handlers)

    @property
    def _health(self) -> Health | None:
        return cast(Health | None, self.state.get("health"))

    async def _body(self, request: Request, what: str, limit_bytes: int = MAX_REQUEST_BYTES) -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit_bytes:
                self.refusals.note("too_large")
                raise HTTPException(413, f"{what} holds at most {limit_bytes} bytes.")
        return bytes(body)

    async def _control(self, request: Request) -> Response:
        body = await self._body(request, "A control")
        if self.feed.stalled:
            raise HTTPException(503, _STALLED)
        try:
            given_at = _GIVEN_AT.validate_python(request.query_params.get("given_at"))
        except ValidationError as error:
            raise InputError("`given_at` must be a time in seconds, on the clock of an update.") from error
        await self.controls.take(body, given_at)
        return Response(status_code=204)

    async def _anatomy(self, request: Request) -> Response:
        """Load files. One upload is taken at a time, which bounds the memory that they can hold."""
        query = request.query_params
        try:
            upload = Upload.model_validate(
                {**query, "name": query.getlist("name"), "size": query.getlist("size")}
            )
        except ValidationError as error:
            raise InputError("Describe the file as in /anatomy?name=gland.stl&gland=true&axes=LPS") from error
        if self._loading.locked():
            raise HTTPException(409, "Another file is being loaded.")
        async with self._loading:
            data = await self._body(request, "A file", MAX_ANATOMY_BYTES)
            try:
                commands = await asyncio.wrap_future(_in_background(partial(upload.read, data)))
            except UnstatedAxesError as error:
                raise HTTPException(422, str(error)) from error
            for command in commands:
                now = time.perf_counter()
                try:
                    await self.controls.carry_out(replace(command, arrival=now), now)
                except (InputError, HTTPException) as error:
                    if command is commands[0]:
                        raise
                    why = error.detail if isinstance(error, HTTPException) else error
                    raise InputError(f"Only the points were taken, and no surface. {why}") from error
        return Response(status_code=204)

    async def _reload(self, request: Request) -> Response:
        if self._reloading.locked():
            raise HTTPException(409, "The models are being reloaded already.")
        async with self._reloading:
            return PlainTextResponse(await asyncio.wrap_future(_in_background(self.reload)))

    async def _curve(self, request: Request) -> Response:
        query = curve_query(request.query_params)
        if isinstance(query, CurveOfRegion):
            return await _as_json(self.region_curve(query.outline), _REGION_TIMEOUT_S)
        return await _as_json(self.curve_at(query.position_mm), STALL_S)

    async def _healthz(self, request: Request) -> Response:
        """Report the health. Only a stall fails, since a silent scanner is no reason for a restart."""
        if self.feed.stalled:
            return JSONResponse({"status": "stalled", "problems": [_STALLED]}, 503)
        problems = health.problems if (health := self._health) else ()
        return JSONResponse({"status": "degraded" if problems else "ok", "problems": problems})

    async def _metrics(self, request: Request) -> Response:
        metrics = Metrics(self._health, self.feed.stalled, self.feed.viewer_count, self.refusals.counts)
        return Response(metrics.as_text(), media_type=CONTENT_TYPE_LATEST)


async def _as_json(curve: Future[_Outcome], timeout_s: float) -> Response:
    try:
        return JSONResponse(as_plain(await asyncio.wait_for(asyncio.wrap_future(curve), timeout_s)))
    except TimeoutError as error:
        raise HTTPException(503, _STALLED) from error


async def _bad_input(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400)


def _in_background(work: Callable[[], _Outcome]) -> Future[_Outcome]:
    """Run `work` on a daemon thread. An executor's would keep the process alive behind a blocked disk."""
    outcome: Future[_Outcome] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="console task", daemon=True).start()
    return outcome
