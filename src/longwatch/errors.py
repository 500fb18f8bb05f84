"""Exceptions. A run that goes wrong is an `Outcome`; these are for what the caller has to fix."""

import json
import shlex


class LongwatchError(Exception):
    """Base of every error that Longwatch raises."""


class ConfigError(LongwatchError, ValueError):
    """An agent, tool or setting cannot work as given."""


class InputError(LongwatchError, ValueError):
    """A message, file or fact cannot be used. Nothing was stored."""


class DecisionError(LongwatchError):
    """An inbox item cannot be decided that way: it is closed, has expired, or is of another kind."""


class JobStopped(LongwatchError):
    """A batch job cannot go on for now. Running it again continues it."""


class StoreError(LongwatchError):
    """The store cannot be opened, read or written."""


class StoreDamaged(StoreError):
    """Stored data is not what was written. The message names the place."""


class WriterReplaced(StoreError):
    """Another writer has taken this session, so this one may write no more."""


class UnknownSession(LongwatchError, LookupError):
    """The store has no session with this id."""


def missing_extra(feature: str, extra: str) -> ConfigError:
    """The command names where this copy came from, since a package of the same name on an index is not ours."""
    from importlib import metadata

    try:
        origin = json.loads(metadata.distribution("longwatch").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    url = origin.get("url", "")
    if url.startswith("file:"):
        from urllib.parse import urlparse
        from urllib.request import url2pathname

        path = url2pathname(urlparse(url).path)
    else:
        path = "/path/to/longwatch"
    editable = "-e " if origin.get("dir_info", {}).get("editable") else ""
    return ConfigError(f"{feature} needs the {extra} extra: pip install {editable}{shlex.quote(f'{path}[{extra}]')}")
