"""Assembles the console. To the service it is one more output, and one more source of events."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from sonograde.adapters.console.controls import Controls
from sonograde.adapters.console.credentials import read_credentials
from sonograde.adapters.console.feed import Feed
from sonograde.adapters.console.guard import Guard, Refusals
from sonograde.adapters.console.listener import WebServer
from sonograde.adapters.console.page_files import read_page_files
from sonograde.adapters.console.routes import Routes
from sonograde.adapters.console.settings import ConsoleSettings
from sonograde.adapters.links.address import Address, parse_address
from sonograde.adapters.links.tcp import listen
from sonograde.streamer.events import Command, Event, Point
from sonograde.streamer.results import Curve, RegionCurve, Result
from sonograde.streamer.state import State


class Console:
    """The console of a live service, which serves its page, its viewers and its controls."""

    def __init__(
        self,
        settings: ConsoleSettings,
        submit: Callable[[Event], None],
        state: State,
        curve_at: Callable[[Point], Future[Curve | None]],
        region_curve: Callable[[Sequence[Point]], Future[RegionCurve | None]],
        command: Callable[[Command, float], Future[str | None]],
        reload: Callable[[], str],
    ) -> None:
        """Start serving. `reload` may block; it returns a message for the operator, or raises InputError."""
        credentials = read_credentials(settings)
        page_files = read_page_files()
        address = parse_address(settings.listen)
        port = listen(address, "the console")
        host = "localhost" if address.host in ("0.0.0.0", "::") else address.host
        self.url = f"{'https' if credentials else 'http'}://{Address(host, port.getsockname()[1])}/"

        loop, refusals = asyncio.SelectorEventLoop(), Refusals()
        self._feed = Feed(state, loop, refusals)
        routes = Routes(
            controls=Controls(submit, command),
            state=state,
            curve_at=curve_at,
            region_curve=region_curve,
            reload=reload,
            feed=self._feed,
            refusals=refusals,
            page_files=page_files,
        )
        guard = Guard(routes.app(), address, credentials, page_files["sign-in.html"], refusals)
        self._web_server = WebServer(guard, port, credentials.tls if credentials else None, loop)

    def publish(self, results: Sequence[Result]) -> None:
        self._feed.publish(results)

    def close(self) -> None:
        self._web_server.close()
