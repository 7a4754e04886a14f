"""The WebSocket on which viewers pull the newest state.

Nothing is queued for a viewer. It asks when it has drawn the last update, and gets what is true by then, so
a slow one gets fewer pictures and one that has stopped asking costs nothing.

While pictures flow, a frame's grades travel with its picture, which follows them by some milliseconds. So the
console's thread sleeps while the links send the grades, and a page is drawn once a frame.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError
from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect

from sonograde.adapters.console.guard import Refusals
from sonograde.adapters.console.update import Pull, encode_update
from sonograde.streamer.limits import MAX_CLIENTS
from sonograde.streamer.results import Key, Map, Outlines, Result, Scene
from sonograde.streamer.state import State

STALL_S = 2.0
"""The engine publishes at least once a second. After this much silence its state may be stale."""
_GIVE_WAY_S = 0.004
"""Before an update is encoded, the links get this long with the GIL to send the same results."""
_NEXT_MAP_S = 0.06
"""After an update with a map, readings wait this long for the next one. It spans a frame at 20 Hz."""


@dataclass(eq=False)
class _Viewer:
    """One connected page: what it has asked for, and what it has been sent."""

    pull: Pull | None = None
    """The request that has not been answered yet."""
    spectrum: str | None = None
    sent: dict[Key, Result] = field(default_factory=dict)
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    is_waiting: bool = False
    """Whether its request has found nothing to send, so that the engine's thread must wake it."""
    map_timeout: asyncio.TimerHandle | None = None
    """Is set while only a map or a new scene is worth an update."""

    def ask(self, pull: Pull) -> None:
        """Take a request. Maps that it omits, and a grade whose spectrum it now wants, count as unsent."""
        self.sent = _wanted(self.sent.values(), pull)
        if pull.spectrum and pull.spectrum != self.spectrum:
            self.sent = {
                key: result
                for key, result in self.sent.items()
                if not (key[1] == pull.spectrum and hasattr(result, "spectrum"))
            }
        self.pull, self.spectrum = pull, pull.spectrum
        self.woken.set()

    def take_changes(self, state: State, pull: Pull) -> list[Result]:
        """Return the results that answer the request, and count them as sent, or none if it must wait."""
        wanted = _wanted(state.snapshot(), pull)
        changes = [result for key, result in wanted.items() if self.sent.get(key) is not result]
        if not self.is_due(changes):
            return []
        if any(isinstance(result, Map) for result in changes):
            if self.map_timeout:
                self.map_timeout.cancel()
            self.map_timeout = asyncio.get_running_loop().call_later(_NEXT_MAP_S, self._stop_expecting_map)
        self.sent, self.pull, self.is_waiting = wanted, None, False
        return changes

    def is_due(self, results: Sequence[Result]) -> bool:
        """Return whether these new results are worth an update now."""
        return any(not self.map_timeout or isinstance(result, Map | Scene) for result in results)

    def _stop_expecting_map(self) -> None:
        self.map_timeout = None
        self.woken.set()


def _wanted(results: Iterable[Result], pull: Pull) -> dict[Key, Result]:
    """Leave out the maps that the viewer has not asked for, and their outlines."""
    return {
        each.key: each for each in results if not isinstance(each, Map | Outlines) or each.key[1] in pull.maps
    }


class Feed:
    """Serves all the viewers, on the console's event loop."""

    def __init__(self, state: State, loop: asyncio.AbstractEventLoop, refusals: Refusals) -> None:
        self._state = state
        self._loop = loop
        self._refusals = refusals
        self._viewers: frozenset[_Viewer] = frozenset()
        """Is replaced and never changed, since the engine's thread reads it."""
        self._published_at = time.monotonic()

    @property
    def viewer_count(self) -> int:
        return len(self._viewers)

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._published_at > STALL_S

    def publish(self, results: Sequence[Result]) -> None:
        """On the engine's thread, wake the viewers that wait for these results, which the state holds."""
        self._published_at = time.monotonic()
        for viewer in self._viewers:
            if viewer.is_waiting and viewer.is_due(results):
                viewer.is_waiting = False
                with suppress(RuntimeError):  # the console has closed
                    self._loop.call_soon_threadsafe(self._loop.call_later, _GIVE_WAY_S, viewer.woken.set)

    async def serve(self, socket: WebSocket) -> None:
        """Answer one viewer's requests until it leaves."""
        await socket.accept()  # a browser is told the reason for a refusal only on an open socket
        if len(self._viewers) >= MAX_CLIENTS:
            await self._refuse(socket, "too_many_viewers", f"It already has {MAX_CLIENTS} viewers.")
            return
        viewer = _Viewer()
        self._viewers |= {viewer}
        try:
            async with asyncio.TaskGroup() as tasks:
                answering = tasks.create_task(self._answer(socket, viewer))
                while (message := await socket.receive())["type"] == "websocket.receive":
                    viewer.ask(Pull.model_validate_json(message.get("text") or ""))
                answering.cancel()
        except* ValidationError:
            await self._refuse(socket, "malformed", 'Send JSON text such as {"maps": ["rf.bmode"]}.')
        except* WebSocketDisconnect:
            pass
        finally:
            self._viewers -= {viewer}

    async def _refuse(self, socket: WebSocket, reason: str, words: str) -> None:
        self._refusals.note(reason)
        with suppress(WebSocketDisconnect, RuntimeError):  # it has left already
            await socket.close(status.WS_1008_POLICY_VIOLATION, words)

    async def _answer(self, socket: WebSocket, viewer: _Viewer) -> None:
        while await viewer.woken.wait():
            viewer.woken.clear()
            if (pull := viewer.pull) is None:
                continue
            viewer.is_waiting = True  # set before the state is read, so that no change falls between the two
            if not self.stalled and (changes := viewer.take_changes(self._state, pull)):
                await socket.send_bytes(encode_update(changes, pull))
