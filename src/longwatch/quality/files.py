"""Output files, which appear whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from longwatch.errors import InputError


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if the block succeeds."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            yield target  # A device or a pipe must not be replaced.
            return
        target = target.resolve()
        draft = target.with_name(f".{uuid.uuid4().hex}.{target.name}")
        try:
            if target.exists():
                draft.touch(mode=0o600)
                shutil.copymode(target, draft)  # A mode given at creation would be cut by the umask.
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def require_distinct(paths: Sequence[str | Path | None]) -> None:
    """Refuse a file named twice: it would be counted twice, or an output would overwrite an input."""
    resolved = [Path(path).resolve() for path in paths if path is not None]
    for path in resolved:
        if resolved.count(path) > 1:
            raise InputError(f"{path} is named twice. Each input and output needs its own file.")
