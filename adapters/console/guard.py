"""Decides who may talk to the console. Every request passes through here first.

A browser lets any page send requests to 127.0.0.1, so listening on loopback is no protection by itself.
The Origin check stops such a page, and the Host check stops one whose own name has been pointed at us.
"""

import hashlib
import logging
from collections import Counter
from fnmatch import fnmatchcase
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from sonograde.adapters.console.credentials import Credentials
from sonograde.adapters.links.address import Address, parse_address

log = logging.getLogger(__name__)

_COOKIE = "__Host-sonograde"
_SIGN_IN_FILES = ("/sign-in.js", "/base.css", "/icon.svg")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
    "connection": "close",  # one request a connection, so that one deadline covers it
}


class Refusals:
    """Counts what was turned away, and logs each kind once."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def note(self, reason: str) -> None:
        self.counts[reason] += 1
        if self.counts[reason] == 1:
            log.warning("The console refused a request (%s). /metrics counts any more of them.", reason)


class Guard:
    """ASGI middleware that checks each request's host, origin and token, and adds security headers."""

    def __init__(
        self,
        app: ASGIApp,
        address: Address,
        credentials: Credentials | None,
        sign_in_page: bytes,
        refusals: Refusals,
    ) -> None:
        self._app = app
        self._hosts = (address.host, *credentials.hosts) if credentials else ()
        self._scheme = "https" if credentials else "http"
        self._token = _digest(credentials.token) if credentials else None
        self._sign_in_page = sign_in_page
        self._refusals = refusals

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._intercept(HTTPConnection(scope))
        if answer is not None and scope["type"] == "websocket":
            await WebSocket(scope, receive, send).close()
        else:
            await (answer or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """Return the guard's own answer, or None for a request that may pass."""
        path = request.scope["path"]
        if not self._is_our_host(request.headers.get("host", "")):
            return self._refuse("foreign_host", 403, "This console does not answer to that host name.")
        if not self._is_our_origin(request.headers):
            return self._refuse("foreign_origin", 403, "Only the console's own page may use the console.")
        if self._token is None or path in _SIGN_IN_FILES:
            return None
        if path == "/sign-out" and request.scope.get("method") == "POST":
            signed_out = Response(status_code=204)
            signed_out.delete_cookie(_COOKIE, secure=True, httponly=True, samesite="strict")
            return signed_out
        if not self._has_token(request, self._token):
            if path == "/":
                return Response(self._sign_in_page, 401, media_type="text/html")
            return self._refuse("wrong_token", 401, "Send the console's token: Authorization: Bearer TOKEN")
        if path == "/sign-in":
            signed_in = Response(status_code=204)
            signed_in.set_cookie(_COOKIE, self._token, secure=True, httponly=True, samesite="strict")
            return signed_in
        return None

    def _refuse(self, reason: str, status: int, message: str) -> Response:
        self._refusals.note(reason)
        return PlainTextResponse(message, status, {"www-authenticate": "Bearer"} if status == 401 else None)

    def _is_our_host(self, header: str) -> bool:
        """Check the Host header. Any port passes, since a tunnel may give the console another."""
        try:
            address = parse_address(header if header.rpartition(":")[2].isdigit() else f"{header}:80")
        except ValueError:
            return False
        return address.is_loopback or any(fnmatchcase(address.host, host) for host in self._hosts)

    def _is_our_origin(self, headers: Headers) -> bool:
        """Check the Origin header, which programs leave out. A link from elsewhere may only open the page."""
        ours = f"{self._scheme}://{headers['host']}"
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        opens_a_page = headers.get("sec-fetch-dest") == "document"
        return headers.get("origin", ours) == ours and (opens_a_page or not foreign)

    @staticmethod
    def _has_token(request: HTTPConnection, token: str) -> bool:
        bearer = _digest(request.headers.get("authorization", "").removeprefix("Bearer "))
        return any(
            compare_digest(given.encode(), token.encode())
            for given in (bearer, request.cookies.get(_COOKIE, ""))
        )


def _digest(token: str) -> str:
    """Return a hash of the token, which fits in a cookie whatever the token's characters."""
    return hashlib.sha256(token.encode()).hexdigest()
