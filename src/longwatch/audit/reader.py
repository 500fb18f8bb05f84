"""The one reader of recorded sessions. Each value is known by its shape, so formats can share a file."""

from collections import Counter
from collections.abc import Iterator
from os import PathLike
from typing import Any

from longwatch.audit.claude_code import ClaudeCode, is_entry
from longwatch.audit.conversation import Conversation
from longwatch.audit.files import Problem, Value, read_values
from longwatch.audit.messages import RecordingError, as_blocks, as_message, as_tools
from longwatch.audit.pairs import mend
from longwatch.audit.recordings import Recording
from longwatch.audit.request_log import RequestLog, is_request

_EXPECTED = 'expected an object with a "messages" list, a request, a message or a Claude Code entry'


def read_conversations(path: str | PathLike[str], passed_over: Counter[str]) -> Iterator[Conversation | Problem]:
    """Yield each conversation once it is whole. `passed_over` counts the sound lines that hold no billed request."""
    name = str(path)
    log, claude_code = RequestLog(name, passed_over), ClaudeCode(name, passed_over)
    listed: Conversation | None = None
    for value in read_values(path):
        if isinstance(value, Problem):
            yield value
            continue
        if listed and value.opens_list:
            yield listed
            listed = None
        data = value.data
        try:
            if not isinstance(data, dict):
                raise RecordingError(_EXPECTED)
            if is_request(data):
                yield from log.add(data, value.line)
            elif isinstance(data.get("messages"), list):
                yield _whole(name, value)
            elif "role" in data:
                listed = listed or Conversation(f"line-{value.line}", "messages", name, value.line)
                _add(listed, data, "message", value.line)
            elif is_entry(data):
                yield from claude_code.add(data, value.line)
            else:
                raise RecordingError(_EXPECTED)
        except (RecordingError, RecursionError) as error:
            yield Problem(name, value.line, str(error))
    if listed:
        yield listed
    yield from log.close()
    yield from claude_code.close()


def read_recordings(path: str | PathLike[str]) -> Iterator[Recording]:
    """Yield a file's conversations, ready to replay. A bad line raises, with its number."""
    for found in read_conversations(path, Counter()):
        if isinstance(found, Problem):
            raise RecordingError(str(found))
        # Logs of real runs have gaps, such as an interrupted call. A file written for replay must be exact.
        messages = found.messages if found.format == "recordings" else mend(found.messages)[0]
        try:
            yield Recording.of(found.id, found.system, found.tools, messages)
        except RecordingError as error:
            raise RecordingError(str(Problem(found.file, found.line, str(error)))) from error


def _whole(name: str, value: Value) -> Conversation:
    data = value.data
    title = f"line-{value.line}" if data.get("id") in (None, "") else str(data["id"])
    conversation = Conversation(title, "recordings", name, value.line)
    conversation.configure(as_blocks(data.get("system"), "system"), as_tools(data.get("tools")))
    for index, given in enumerate(data["messages"]):
        _add(conversation, given, f"messages[{index}]", value.line)
    return conversation


def _add(conversation: Conversation, given: Any, place: str, line: int) -> None:
    conversation.add(as_message(given, place, line))
    if given.get("tool_calls") or given["role"] not in ("user", "assistant"):
        conversation.format = "openai"
