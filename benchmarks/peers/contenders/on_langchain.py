"""LangChain's `create_agent`, and deepagents. A variant is a list of features, joined by `+`."""

import sqlite3
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentState, ContextEditingMiddleware, SummarizationMiddleware
from langchain.agents.middleware.summarization import DEFAULT_SUMMARY_PROMPT
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import StructuredTool, ToolException
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.pregel._messages import _messages_delta_reducer
from pydantic import SecretStr

from peers.contenders.job import DUMMY_KEY, SUMMARY_MARK, Backend, Job, RecordedError, Turn


class DeltaState(AgentState[Any]):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


class Agent:
    def __init__(self, variant: str, job: Job, backend: Backend) -> None:
        features = dict(feature.partition("=")[::2] for feature in variant.split("+"))
        settings: dict[str, Any] = {"model": job.model, "max_tokens": job.max_tokens, "streaming": job.stream}
        model = ChatAnthropic(base_url=job.url, api_key=SecretStr(DUMMY_KEY), **settings)
        tools = [_tool(definition, backend) for definition in job.tools]
        self._history: list[Any] = []
        self._database = sqlite3.connect("store/graph.db", check_same_thread=False) if "sqlite" in features else None
        self._graph: Any
        if "deep" in features:
            from deepagents import create_deep_agent  # type: ignore[import-not-found]

            self._graph = create_deep_agent(model, tools, system_prompt=job.system or None)
            return
        middleware: list[Any] = [ContextEditingMiddleware()] if "edit" in features else []
        if "summary" in features:
            summaries: Any = SummarizationMiddleware(
                model,
                trigger=("tokens", int(features["summary"])),
                summary_prompt=SUMMARY_MARK + DEFAULT_SUMMARY_PROMPT,
                trim_tokens_to_summarize=None,  # By default the summary sees only the last 4,000 tokens.
            )
            middleware.append(summaries)
        self._graph = create_agent(
            model,
            tools,
            system_prompt=job.system or None,
            middleware=[*middleware, AnthropicPromptCachingMiddleware()],
            checkpointer=SqliteSaver(self._database) if self._database else None,
            state_schema=DeltaState if "delta" in features else None,
        )

    def turn(self, turn: Turn) -> str:
        config = {"configurable": {"thread_id": turn.session}, "recursion_limit": 1_000_000}
        message = {"role": "user", "content": turn.text}
        if self._database:
            # The default mode may lose the last checkpoint in a crash.
            state = self._graph.invoke({"messages": [message]} if turn.text else None, config, durability="sync")
        else:
            state = self._graph.invoke({"messages": [*self._history, message]}, config)
            self._history = state["messages"]
        return str(state["messages"][-1].text)

    def close(self) -> None:
        if self._database:
            self._database.close()


def _tool(definition: dict[str, Any], backend: Backend) -> StructuredTool:
    def run(**arguments: Any) -> str:
        try:
            return backend(definition["name"], arguments)
        except RecordedError as error:
            raise ToolException(str(error)) from error

    return StructuredTool(
        name=definition["name"],
        description=definition.get("description", ""),
        args_schema={"properties": {}} | definition["input_schema"],
        func=run,
        handle_tool_error=True,
    )
