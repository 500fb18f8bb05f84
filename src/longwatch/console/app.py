"""The app: its pages, its files, and how errors are shown."""

import inspect
import os
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from longwatch.console import charts, inbox, inbox_api, listing, overview, review, session
from longwatch.console.security import LOOPBACK, Guard, SignIn
from longwatch.console.shared import Problem, render
from longwatch.errors import ConfigError, DecisionError, LongwatchError, StoreError, UnknownSession
from longwatch.journal.store import Store

MIN_TOKEN_CHARS = 16
_STATUSES = {UnknownSession: 404, DecisionError: 409, StoreError: 503, LongwatchError: 422}
_TITLES = {404: "Not found", 503: "The store cannot be read"}


def create_app(
    store: Store | str | os.PathLike[str] | None = None,
    *,
    user: str | SignIn,
    token: str | None = None,
    hosts: Sequence[str] = LOOPBACK,
    send_reply: inbox_api.SendReply | None = None,
) -> FastAPI:
    """The console of one store.

    For a team, `user` is a function from a request to the signed-in person's name, or to None, which refuses it.
    Otherwise `token` lets people in, and `user` is the name on their decisions until they give another.
    `hosts` are the names that the console answers to. `send_reply(item, text)` delivers a person's reply to the
    customer; without it, a reply is only recorded.
    """
    if callable(user):
        if token is not None:
            raise ConfigError("Give the console a sign-in function as `user`, or a `token`, not both.")
    elif not isinstance(token, str) or len(token) < MIN_TOKEN_CHARS:
        raise ConfigError(
            f"The console needs a sign-in function as `user`, or a `token` of {MIN_TOKEN_CHARS} characters or more."
        )
    elif not isinstance(user, str) or not user.strip():
        raise ConfigError("`user` is the name that decisions are recorded under, and cannot be empty.")
    if isinstance(hosts, str) or not hosts:
        raise ConfigError("`hosts` is a list of host names, such as ['support.example.com'].")
    if inspect.iscoroutinefunction(send_reply):
        raise ConfigError("`send_reply` runs on a worker thread, so it must be a plain function.")

    app = FastAPI(
        title="Longwatch console",
        version=metadata.version("longwatch"),
        docs_url=None,  # both load their scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": Problem, "description": "Refused. `detail` says why."}},
    )
    app.state.store = store if isinstance(store, Store) else Store(store, create=False)
    app.state.send_reply = send_reply
    app.add_middleware(Guard, token=token, user=user, hosts=hosts)
    for kind in (HTTPException, RequestValidationError, LongwatchError):
        app.add_exception_handler(kind, _explain)

    app.include_router(inbox.router)
    app.include_router(review.router)
    app.include_router(inbox_api.router)
    app.include_router(listing.router)
    app.include_router(overview.router)
    app.include_router(session.router)

    app.include_router(charts.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    return app


def _explain(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, str(error.detail), error.headers
    elif isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        status, detail = 422, "; ".join(faults)
    else:
        status, detail = next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error)
    detail = detail.encode(errors="replace").decode()
    if "text/html" in request.headers.get("accept", ""):
        return render(request, "error.html", status, title=_TITLES.get(status, "That did not work"), detail=detail)
    return JSONResponse({"detail": detail}, status, headers)
