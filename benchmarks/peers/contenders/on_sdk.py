"""The plain loop: the SDK with the whole history on each call and top-level `cache_control`. It stores nothing."""

from typing import Any

import anthropic

from peers.contenders.job import DUMMY_KEY, Backend, Job, RecordedError, Turn


class Agent:
    def __init__(self, variant: str, job: Job, backend: Backend) -> None:
        self.variant, self.job, self._backend = variant, job, backend
        self._client = anthropic.Anthropic(base_url=job.url, api_key=DUMMY_KEY)
        self._request: dict[str, Any] = {
            "model": job.model,
            "max_tokens": job.max_tokens,
            "tools": job.tools,
            "cache_control": {"type": "ephemeral"},
            **({"system": job.system} if job.system else {}),
        }
        self._session = ""
        self._messages: list[Any] = []

    def prepare(self, messages: list[Any]) -> list[Any]:
        return messages

    def turn(self, turn: Turn) -> str:
        if turn.session != self._session:
            self._session, self._messages = turn.session, []
        self._messages.append({"role": "user", "content": turn.text})
        while True:
            reply = self._client.messages.create(**self._request, messages=self.prepare(self._messages))
            # Dicts, since the SDK serialises its own response objects more slowly.
            self._messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            if reply.stop_reason != "tool_use":
                return "".join(block.text for block in reply.content if block.type == "text")
            results = [self._run(block) for block in reply.content if block.type == "tool_use"]
            self._messages.append({"role": "user", "content": results})

    def _run(self, call: Any) -> dict[str, Any]:
        result = {"type": "tool_result", "tool_use_id": call.id}
        try:
            return result | {"content": self._backend(call.name, call.input)}
        except RecordedError as error:
            return result | {"content": str(error), "is_error": True}

    def close(self) -> None:
        self._client.close()
