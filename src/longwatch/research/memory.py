"""The API's memory tool, kept in the store."""

import functools
import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pydantic
from anthropic.tools.memory import BetaAbstractMemoryTool
from anthropic.types import beta

from longwatch.agent.extension import Attached, Extension, Host
from longwatch.context.state import OpenCall
from longwatch.context.trim import CUT_TAG
from longwatch.engine.log import Log
from longwatch.errors import ConfigError
from longwatch.journal.ledger import digest
from longwatch.journal.memories import Memories, session_scope
from longwatch.text import clean, inert, map_strings
from longwatch.tools import gates
from longwatch.tools.errors import ToolError
from longwatch.tools.results import Space
from longwatch.tools.schema import invalid_arguments
from longwatch.tools.secrets import Secrets

_ROOT = "/memories"
_PATH_CHARS = 200
_DONE = "Done."  # the same for every write, so that one found again after a crash needs no stored result
_COMMANDS: dict[str, type[pydantic.BaseModel]] = {
    "view": beta.BetaMemoryTool20250818ViewCommand,
    "create": beta.BetaMemoryTool20250818CreateCommand,
    "str_replace": beta.BetaMemoryTool20250818StrReplaceCommand,
    "insert": beta.BetaMemoryTool20250818InsertCommand,
    "delete": beta.BetaMemoryTool20250818DeleteCommand,
    "rename": beta.BetaMemoryTool20250818RenameCommand,
}


@dataclass(frozen=True)
class Memory(Extension):
    """Put one in `tools`. See docs/memory.md."""

    scope: str = "session"
    _: KW_ONLY
    max_file_bytes: int = 50_000
    max_files: int = 100
    max_total_bytes: int = 1_000_000

    def __post_init__(self) -> None:
        # Sharing has to be spelled out, or a slip such as "users" would give everyone the same files.
        known = isinstance(self.scope, str) and re.fullmatch(r"session|user|customer|project:\S.*", self.scope)
        if not (known and self.scope.isprintable()):
            raise ConfigError(f"scope is 'session', 'user', 'customer' or 'project:<name>', not {self.scope!r:.80}.")
        for option in ("max_file_bytes", "max_files", "max_total_bytes"):
            if type(value := getattr(self, option)) is not int or value < 1:
                raise ConfigError(f"{option} must be a whole number above zero, not {value!r}.")

    def attach(self, host: Host) -> Attached:
        definition = {"type": "memory_20250818", "name": "memory"}
        return Attached(builtins=[(definition, functools.partial(self._run, host.secrets))])

    def _run(self, secrets: Secrets, log: Log, arguments: dict[str, Any], space: Space) -> str:
        call = next(call for call in log.state.calls if not call.finished and call.arguments is arguments)
        scope, command = self._scope_of(log, call), _command(arguments)
        folder = _Folder(self, log.store.memories, scope, secrets, space.chars)
        log.commit()
        # A refusal rolls this back. Earlier results are on record by now, so only the latest write can come again.
        with log.store.db.transaction(lock=f"memory {scope}"):
            if command.command == "view" or log.store.memories.note_write(
                log.session_id, digest(log.life, call.seq, call.id)
            ):
                return str(folder.execute(command))
        return _DONE

    def _scope_of(self, log: Log, call: OpenCall) -> str:
        if self.scope == "session":
            return session_scope(log.session_id)
        if self.scope == "user":
            if not (call.actor and call.actor.id):
                raise ToolError("Memory is kept for each signed-in user, and nobody is signed in.", "permission")
            return f"user:{call.actor.id}"
        if self.scope == "customer":
            if (customer := log.state.oversight.customer) is None:
                raise ToolError(gates.not_identified().reason, "permission")
            if call.actor and call.actor.customer not in (None, customer):
                raise ToolError(gates.other_customer().reason, "permission")
            return f"customer:{customer}"
        return self.scope


def _command(arguments: dict[str, Any]) -> Any:
    if not (model := _COMMANDS.get(str(arguments.get("command")))):
        raise ToolError(f"command is one of {', '.join(_COMMANDS)}.", "validation")
    # A marker may be searched for, so that it can be taken out again.
    if gates.has_marker({name: value for name, value in arguments.items() if name != "old_str"}):
        raise ToolError(gates.MARKER_REFUSED, "validation")
    try:
        return model.model_validate(map_strings(arguments, clean))
    except pydantic.ValidationError as error:
        raise invalid_arguments(error) from None


class _Folder(BetaAbstractMemoryTool):
    """One scope's files, for one command. A directory exists while it holds a file."""

    def __init__(self, limits: Memory, memories: Memories, scope: str, secrets: Secrets, chars: int) -> None:
        super().__init__()
        self.limits, self.memories, self.scope, self.secrets, self.chars = limits, memories, scope, secrets, chars

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        return self.memories.files(self.scope)

    def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        path = self._path(command.path)
        if path in self.sizes:
            lines = [f"{n}\t{line}" for n, line in enumerate(self._read(path).split("\n"), start=1)]
        else:
            lines = [f"{self.sizes[file]} bytes\t{file}" for file in self._under(path)] or [f"{_ROOT} is empty."]
        span = command.view_range or [1, -1]
        if len(span) != 2 or not 1 <= span[0] <= len(lines) or (span[1] != -1 and span[1] < span[0]):
            raise ToolError(f"view_range is [first, last] within 1 to {len(lines)}; last may be -1.", "validation")
        offset = getattr(command, "offset", 0)
        if type(offset) is not int or offset < 0:
            raise ToolError("offset is a whole number, 0 or more.", "validation")
        text = self._safe("\n".join(lines[span[0] - 1 : None if span[1] == -1 else span[1]]))[offset:]
        if len(text) <= self.chars:
            return text or "There is nothing at that offset."
        shown = text[: self.chars]
        if "\n" in shown:
            shown = shown.rpartition("\n")[0]
            following = span[0] + shown.count("\n") + 1
        if offset or len(shown) == self.chars:  # a line that is longer than a result
            more = f"the same view and offset {offset + len(shown)}"
        else:
            more = f"view_range [{following}, {span[1]}]"
        return f"{shown}\n{CUT_TAG}>There is more. Continue with {more}.</longwatch:cut>"

    def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        path = self._path(command.path)
        if path not in self.sizes:
            self._check_free(path)
        return self._write(path, command.file_text)

    def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        text = self._read(path := self._path(command.path))
        first = text.find(command.old_str)
        if not command.old_str or first < 0 or first != text.rfind(command.old_str):
            found = "is not there" if first < 0 else "matches in several places"
            raise ToolError(f"old_str must appear exactly once in {path}, and it {found}.", "validation")
        return self._write(path, text.replace(command.old_str, command.new_str))

    def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        lines = self._read(path := self._path(command.path)).split("\n")
        if not 0 <= command.insert_line <= len(lines):
            raise ToolError(f"insert_line is from 0 to {len(lines)}.", "validation")
        lines.insert(command.insert_line, command.insert_text.removesuffix("\n"))
        return self._write(path, "\n".join(lines))

    def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        if (path := self._path(command.path)) == _ROOT:
            raise ToolError(f"{_ROOT} itself cannot be deleted.", "validation")
        for file in self._under(path):
            self.memories.delete(self.scope, file)
        return _DONE

    def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        old, new = self._path(command.old_path), self._path(command.new_path)
        if _within(new, old):
            raise ToolError(f"{old} cannot be moved into itself.", "validation")
        self._check_free(new)
        for file in self._under(old):
            self.memories.move(self.scope, file, self._path(new + file.removeprefix(old)))
        return _DONE

    def _safe(self, text: str) -> str:
        return inert(self.secrets.redact(text))

    def _path(self, given: str) -> str:
        """Odd spellings are refused, not repaired, so that a file has one name."""
        path = given.removesuffix("/")
        if (
            not (_within(path, _ROOT) and len(path) <= _PATH_CHARS and path.isprintable())
            or any(not part.strip(". ") for part in path.split("/")[1:])
            or re.search(r"\\|%[0-9A-Fa-f]{2}", path)
            or self._safe(path) != path
        ):
            raise ToolError(
                f"A path is {_ROOT} or under it, in up to {_PATH_CHARS} printable characters, with no '.', '..', "
                "'//', backslash, percent-encoding or secret.",
                "validation",
            )
        return path

    def _under(self, path: str) -> list[str]:
        if not (files := [file for file in self.sizes if _within(file, path)]) and path != _ROOT:
            raise ToolError(f"{path} does not exist.", "not_found")
        return files

    def _check_free(self, path: str) -> None:
        if path == _ROOT or any(_within(file, path) or _within(path, file) for file in self.sizes):
            raise ToolError(f"{path} already exists, or is under a file.", "validation")

    def _read(self, path: str) -> str:
        if path not in self.sizes:
            raise ToolError(f"There is no file {path}.", "not_found")
        return self._safe(self.memories.read(self.scope, path))

    def _write(self, path: str, text: str) -> str:
        text = self._safe(text)  # the whole file, since an edit can complete a secret or a tag
        sizes = self.sizes | {path: len(text.encode())}
        for what, before, after, most in (
            ("bytes in this file", self.sizes.get(path, 0), sizes[path], self.limits.max_file_bytes),
            ("files", len(self.sizes), len(sizes), self.limits.max_files),
            ("bytes in all", sum(self.sizes.values()), sum(sizes.values()), self.limits.max_total_bytes),
        ):
            if after > max(most, before):  # what is over a lowered limit may still shrink
                raise ToolError(f"Not written: that makes {after:,} {what}, and the most is {most:,}.")
        self.memories.write(self.scope, path, text)
        return _DONE


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")
