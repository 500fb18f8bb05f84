"""pydantic-ai with a compaction strategy of its harness. The variant names the strategy."""

from typing import Any

import anthropic
import pydantic_ai
from pydantic_ai.capabilities import CompactionThreshold
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
from pydantic_ai.providers.anthropic import AnthropicProvider

from peers.contenders.job import DUMMY_KEY, SUMMARY_MARK, Backend, Job, RecordedError, Turn

UNLIMITED = pydantic_ai.UsageLimits(request_limit=None)


class Agent:
    def __init__(self, variant: str, job: Job, backend: Backend) -> None:
        self._agent = build(job, backend, _compaction(variant))
        self._history: list[Any] = []

    def turn(self, turn: Turn) -> str:
        result = self._agent.run_sync(turn.text, message_history=self._history, usage_limits=UNLIMITED)
        self._history = result.all_messages()
        return result.output

    def close(self) -> None:
        pass


def build(job: Job, backend: Backend, capabilities: list[Any]) -> pydantic_ai.Agent[None, str]:
    def tool(definition: dict[str, Any]) -> pydantic_ai.Tool[None]:
        def run(**arguments: Any) -> str:
            try:
                return backend(definition["name"], arguments)
            except RecordedError as error:
                raise ToolFailed(str(error)) from error

        return pydantic_ai.Tool.from_schema(
            run, definition["name"], definition.get("description"), definition["input_schema"]
        )

    client = anthropic.AsyncAnthropic(base_url=job.url, api_key=DUMMY_KEY)
    return pydantic_ai.Agent(
        AnthropicModel(job.model, provider=AnthropicProvider(anthropic_client=client)),
        name="benchmark",
        instructions=job.system or None,
        tools=[tool(definition) for definition in job.tools],
        model_settings=AnthropicModelSettings(max_tokens=job.max_tokens, anthropic_cache=True),
        capabilities=capabilities,
    )


def _compaction(variant: str) -> list[Any]:
    from pydantic_ai_harness import compaction  # type: ignore[import-not-found]

    def tiered(target_tokens: int) -> Any:
        tiers = [
            compaction.DeduplicateFileReads(file_key=_file_read),
            compaction.ClearToolResults(keep_pairs=3),
            compaction.SummarizingCompaction(
                keep_messages=20, summary_prompt=SUMMARY_MARK + compaction.SummarizingCompaction().summary_prompt
            ),
        ]
        return compaction.TieredCompaction(tiers=tiers, target_tokens=target_tokens)

    instruction = SUMMARY_MARK + compaction.InContextCompaction().instruction
    tokens, strategy = {
        "clear": (150_000, compaction.ClearToolResults()),
        "tiered": (150_000, tiered(120_000)),  # the example in the harness's README
        "tuned": (60_000, tiered(30_000)),
        "in-context": (60_000, compaction.InContextCompaction(instruction=instruction)),
    }[variant]
    return [CompactionThreshold(tokens=tokens), strategy]


def _file_read(call: Any) -> str | None:
    arguments = call.args_as_dict()
    return arguments.get("file_path", arguments.get("path")) if call.tool_name.lower() == "read" else None
