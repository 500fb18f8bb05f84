"""The chart library, served from the installed plotly package so that the console needs no internet."""

import re
from functools import cache
from importlib import resources

from fastapi import APIRouter
from fastapi.responses import Response

router = APIRouter(include_in_schema=False)

_SCRIPT = resources.files("plotly") / "package_data" / "plotly.min.js"
_MAP_STYLE_ID = re.compile(rb'document\.getElementById\("([0-9a-f]{64})"\)')


@router.get("/static/plotly.min.js")
def plotly() -> Response:
    return Response(_script(), media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"})


@cache
def _script() -> bytes:
    # Plotly adds an inline stylesheet for maps unless its id is taken. We draw none, and our policy would refuse it.
    script = _SCRIPT.read_bytes()
    take = b'document.head.append(Object.assign(document.createElement("meta"), {id: "%s"}));\n'
    return b"".join(take % id for id in _MAP_STYLE_ID.findall(script)) + script
