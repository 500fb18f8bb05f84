"""The agent on your own client: `longwatch chat examples.support.live:agent`."""

import os
from pathlib import Path

import anthropic

from .agent import build
from .shop import DEFAULT_DATA

# The default store's folder, so that `longwatch inbox` needs no --store.
agent = build(anthropic.Anthropic(), Path(".longwatch"), Path(os.environ.get("SUPPORT_DATA") or DEFAULT_DATA))
