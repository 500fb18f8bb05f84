"""Exceptions. A run that goes wrong is an `Outcome`; these are for what the caller has to fix."""

import shlex
import sys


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
    """The command names this interpreter and the extra's own packages.

    So it works from any folder and after the wheel or clone has gone, and fetches no namesake of ours from an index.
    """
    from importlib import metadata

    try:
        ours = metadata.distribution("longwatch")
    except metadata.PackageNotFoundError:
        return ConfigError(f"{feature} needs the {extra} extra. In the clone, run: pip install '.[{extra}]'")
    packages = [line.partition(";")[0] for line in ours.requires or () if line.endswith(f"extra == '{extra}'")]
    if (ours.read_text("INSTALLER") or "").strip() == "uv":  # whose environments have no pip
        command = ["uv", "pip", "install", "--python", sys.executable]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    return ConfigError(f"{feature} needs the {extra} extra: {shlex.join(command + packages)}")
