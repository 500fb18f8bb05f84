"""The web console: `create_app` gives an ASGI app, to serve alone or to mount behind a team's sign-in."""

from longwatch.errors import missing_extra

try:
    from longwatch.console.app import create_app
except ModuleNotFoundError as error:
    if error.name not in ("fastapi", "starlette", "plotly"):
        raise
    raise missing_extra("The console", "console") from None

__all__ = ["create_app"]
