"""The agent on your own client: `longwatch chat examples.support.live:agent`."""

import os
from pathlib import Path

import anthropic

from .agent import DEFAULT_MODEL, build
from .shop import DEFAULT_DATA

agent = build(
    anthropic.Anthropic(),
    Path(".longwatch"),  # the default store's folder, so that `longwatch inbox` needs no --store
    Path(os.environ.get("SUPPORT_DATA") or DEFAULT_DATA),
    os.environ.get("SUPPORT_MODEL") or DEFAULT_MODEL,
)
