"""Passes a control that was posted to the console to the engine, and waits for the outcome."""

import asyncio
import json
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from sonograde.adapters.links.control import parse_control
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.models.errors import InputError
from sonograde.streamer.events import Command, Event

TRANSIT_S = 2.0
"""A mark is timed by its arrival, so one that took longer than this to arrive would be timed wrongly."""
LIFETIME_S = 5.0
"""No control is carried out later than this after it was given. A busy engine can be 3 s behind."""


@dataclass(frozen=True)
class Controls:
    """Gives the engine the commands that come from the page."""

    submit: Callable[[Event], None]
    command: Callable[[Command, float], Future[str | None]]
    """Gives the engine a command and its deadline. The future holds the reason for a refusal, or None."""

    async def take(self, body: bytes, given_at: float | None) -> None:
        """Return once the control has been carried out. If this raises, it never will be.

        `given_at` is when the operator gave it, on the clock that the feed's updates carry.
        """
        arrival = time.perf_counter()
        given_at = arrival if given_at is None else min(given_at, arrival)
        if arrival - given_at > TRANSIT_S:
            raise HTTPException(409, "It reached the service too late.")
        await self.carry_out(self._parse(body, arrival), given_at)

    async def carry_out(self, command: Command, given_at: float) -> None:
        """Return once the engine has carried out a command. If this raises, it never will."""
        deadline = given_at + LIFETIME_S
        outcome = self.command(command, deadline)
        answer = asyncio.wrap_future(outcome)
        await asyncio.wait([answer], timeout=deadline - command.arrival)
        if outcome.cancel():  # this fails once the engine has begun on it
            raise HTTPException(503, "The service did not take it in time.")
        if refusal := await answer:
            raise InputError(f"It was refused: {refusal}.")

    def _parse(self, body: bytes, arrival: float) -> Command:
        """Parse a control. The engine is told of an unreadable list too, since it may have moved a target."""
        try:
            return parse_control(json.loads(body), arrival)
        except (ValueError, RecursionError, RefusedMessage) as error:
            if isinstance(error, RefusedMessage) and error.targets:
                self.submit(error.as_drop(arrival, "console"))
            raise InputError(
                f"A control must be a JSON object with the fields of its type: {error}."
            ) from error
