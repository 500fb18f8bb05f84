"""`longwatch console`."""

import errno
import secrets
from typing import Annotated

import typer

from longwatch.cli.options import Location, open_store
from longwatch.errors import ConfigError, missing_extra

_LOOPBACK = "127.0.0.1"


def console(
    store: Location = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name on your decisions. Default: your user name.")
    ] = None,
) -> None:
    """Serve the inbox, review queue, sessions and metrics to a browser on this machine."""
    import getpass
    import socket

    try:
        import uvicorn
    except ModuleNotFoundError:
        raise missing_extra("The console", "console") from None
    from longwatch.console import create_app

    try:
        user = getpass.getuser() if user is None else user
    except (KeyError, OSError):
        raise ConfigError("Your user has no name here. Give one with --user.") from None
    token = secrets.token_urlsafe(32)
    with open_store(store) as opened:
        app = create_app(opened, token=token, user=user)
        try:
            # With the protocol named, asyncio turns off Nagle's algorithm, which would add 40 ms to each reply.
            bound = socket.create_server((_LOOPBACK, port))
            listener = socket.socket(bound.family, bound.type, socket.IPPROTO_TCP, bound.detach())
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise ConfigError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from None
        with listener:
            print(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}", flush=True)
            typer.echo("Open that address. Its token lets anyone on this machine decide. Ctrl-C stops.", err=True)
            # No access log: the first address holds the token, and others hold session ids.
            settings = uvicorn.Config(
                app, log_level="warning", access_log=False, proxy_headers=False, ws="none", timeout_graceful_shutdown=3
            )
            uvicorn.Server(settings).run([listener])
