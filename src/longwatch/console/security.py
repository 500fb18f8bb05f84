"""The checks that every request passes before it reaches a route, and the headers on every response."""

import hmac
import inspect
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SignIn = Callable[[Request], str | Awaitable[str | None] | None]

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
CSRF_HEADER = "X-Longwatch-CSRF"
NAME_HEADER = "X-Longwatch-User"
MAX_BODY_BYTES = 1_000_000

_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly fills an empty <style> from script
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Lets in whoever has `token`, or with no token, whoever `user` names."""

    def __init__(self, app: ASGIApp, *, token: str | None, user: str | SignIn, hosts: Sequence[str]) -> None:
        self._app, self._token, self._user = app, token, user
        self._hosts = {host.lower() for host in hosts}
        # A browser sends its cookies to every port of a host, so the cookie is not the token itself.
        self._pass = hmac.new((token or "").encode(), b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        request = Request(scope, receive)
        cookies = Response()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                for cookie in cookies.headers.getlist("set-cookie"):
                    headers.append("set-cookie", cookie)
            await send(message)

        try:
            self._check_host(request)
            has_bearer = await self._sign_in(request, cookies)
            if request.method not in ("GET", "HEAD"):
                self._check_sender(request, has_bearer)
                receive = await _read_body(request)
        except ClientDisconnect:
            return None
        except HTTPException as refusal:
            return await _refuse(request, refusal)(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        host = request.headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if host not in self._hosts and not (port.isdecimal() and name in self._hosts):
            raise HTTPException(403, "The console does not answer to this Host. See `hosts` in `create_app`.")

    async def _sign_in(self, request: Request, cookies: Response) -> bool:
        """Sets the person's name on the request. Returns whether the token came in a header."""
        state = request.state
        if not isinstance(self._user, str):
            name = await run_in_threadpool(self._user, request)
            if inspect.isawaitable(name):
                name = await name
            if not isinstance(name, str) or not name.strip():
                raise HTTPException(401, "Sign in to use the console.")
            state.longwatch_person, state.longwatch_name_cookie = name, None
            return False

        port = (request.scope.get("server") or ("", ""))[1]
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_bearer = scheme.lower() == "bearer" and _same(bearer.strip(), self._token)
        if _same(request.query_params.get("token", ""), self._token):
            secure = request.scope["scheme"] == "https"
            cookies.set_cookie(f"longwatch_{port}", self._pass, httponly=True, samesite="lax", secure=secure)
        elif not has_bearer and not _same(request.cookies.get(f"longwatch_{port}", ""), self._pass):
            raise HTTPException(
                401,
                "The console needs its token. Open the address that `longwatch console` printed when it started.",
                {"WWW-Authenticate": "Bearer"},
            )
        state.longwatch_name_cookie = f"longwatch_name_{port}"
        given = request.headers.get(NAME_HEADER) or request.cookies.get(state.longwatch_name_cookie, "")
        state.longwatch_person = unquote(given).strip() or self._user
        return has_bearer

    def _check_sender(self, request: Request, has_bearer: bool) -> None:
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != request.headers["host"].lower():
            raise HTTPException(403, "The request came from another Origin.")
        # Another site can make a browser send cookies, but not a header of our own.
        if not has_bearer and not request.headers.get(CSRF_HEADER):
            raise HTTPException(403, f"The request lacks the {CSRF_HEADER} header.")


def _same(given: str, secret: str | None) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), (secret or "").encode())


async def _read_body(request: Request) -> Receive:
    """Counts what arrives, since a chunked body states no length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request can have up to {MAX_BODY_BYTES:,} bytes.")
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return receive


def _refuse(request: Request, refusal: HTTPException) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
    return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
