"""Exceptions. A run that goes wrong is an `Outcome`; these are for what the caller has to fix."""


class LongwatchError(Exception):
    """Base of every error that Longwatch raises."""


class ConfigError(LongwatchError, ValueError):
    """An agent, tool or setting cannot work as given."""


class InputError(LongwatchError, ValueError):
    """A message, file or fact cannot be used. Nothing was stored."""


class DecisionError(LongwatchError):
    """An inbox item cannot be decided that way: it is closed, has expired, or is of another kind."""


class StoreError(LongwatchError):
    """The store cannot be opened, read or written."""


class StoreDamaged(StoreError):
    """Stored data is not what was written. The message names the place."""


class WriterReplaced(StoreError):
    """Another writer has taken this session, so this one may write no more."""


class UnknownSession(LongwatchError, LookupError):
    """The store has no session with this id."""
