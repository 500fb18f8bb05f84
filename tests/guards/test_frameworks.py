import contextlib
import multiprocessing
import os
import signal
from typing import Annotated

import anthropic
import pydantic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool as langchain_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

import longwatch as lw
from longwatch.testing import Simulator, call, calls

MODEL = "claude-sonnet-4-6"
GO = {"messages": [{"role": "user", "content": "Refund me."}]}
LIMIT = lw.Limit("amount", total=500)


class Address(pydantic.BaseModel):
    city: str


SCHEMAS = {
    "langchain": lambda function: convert_to_openai_tool(langchain_tool(function)),
    "pydantic-ai": lambda function: pydantic_ai.Tool(function).tool_def,
    "sdk": lambda function: anthropic.beta_tool(function).to_dict(),
}


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_each_framework_builds_the_schema_of_the_plain_function(schema):
    def ship(to: "Address", boxes: Annotated[int, pydantic.Field(gt=0)] = 1) -> str:
        """Ship it.

        Args:
            to: Where it goes.
        """

    def with_call(to: "Address", call: "lw.Call", boxes: Annotated[int, pydantic.Field(gt=0)] = 1) -> str: ...
    def method(self, to: "Address", call: "lw.Call", boxes: Annotated[int, pydantic.Field(gt=0)] = 1) -> str: ...

    for function in (with_call, method):
        function.__name__, function.__doc__ = ship.__name__, ship.__doc__
    shop = type("Shop", (), {"ship": lw.tool(method)})()
    assert schema(lw.tool(with_call)) == schema(ship) == schema(shop.ship)


@wrap_tool_call
def tell_the_model(request, handler):
    try:
        return handler(request)
    except (lw.NeedsPerson, lw.ToolError) as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


def langchain_agent(url, refund, **options):
    model = ChatAnthropic(model=MODEL, base_url=url, api_key="dummy", max_tokens=1000)
    return create_agent(model, [refund], middleware=[tell_the_model], **options)


def run_langchain(sim, refund):
    langchain_agent(sim.url, refund).invoke(GO)


def run_pydantic_ai(sim, refund):
    class TellTheModel(pydantic_ai.WrapperToolset):
        async def call_tool(self, *args, **kwargs):
            try:
                return await super().call_tool(*args, **kwargs)
            except (lw.NeedsPerson, lw.ToolError) as error:
                return str(error)

    model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=sim.async_client()))
    pydantic_ai.Agent(model, toolsets=[TellTheModel(pydantic_ai.FunctionToolset([refund]))]).run_sync("Refund me.")


def run_sdk(sim, refund):
    tools = [anthropic.beta_tool(refund)]
    sim.client().beta.messages.tool_runner(model=MODEL, max_tokens=1000, tools=tools, thread=False, **GO).until_done()


@pytest.mark.parametrize(
    ("run", "guarded"), [(run_langchain, False), (run_langchain, True), (run_pydantic_ai, True), (run_sdk, True)]
)
def test_400_and_399_pass_a_check_in_the_tool_and_not_the_guard(run, guarded):
    paid = []

    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        if amount > 500:
            return "That needs approval."
        paid.append(amount)
        return "Paid."

    both = calls(("refund", {"order": "A", "amount": 400}), ("refund", {"order": "A", "amount": 399}))
    with Simulator([both, "Done."]) as sim, lw.open_session("case"):
        run(sim, lw.tool(refund, limit=LIMIT) if guarded else refund)
    assert sum(paid) in ((400, 399) if guarded else (799,))
    assert ("awaits approval" in str(sim.requests[-1].tool_results)) == guarded


def refund_with_checkpoints(url, folder, guarded, dies):
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        with (folder / "paid").open("a") as log:
            log.write(f"{amount}\n")
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return "Paid."

    session = lw.open_session("case", folder / "journal.db") if guarded else contextlib.nullcontext()
    with SqliteSaver.from_conn_string(str(folder / "graph.db")) as saver, session:
        agent = langchain_agent(url, lw.tool(refund) if guarded else refund, checkpointer=saver)
        agent.invoke(GO if dies else None, {"configurable": {"thread_id": "case"}}, durability="sync")


@pytest.mark.parametrize(("guarded", "paid"), [(False, ["300", "300"]), (True, ["300"])])
def test_langchain_refunds_twice_after_a_crash_unless_the_tool_is_guarded(tmp_path, guarded, paid):
    with Simulator([call("refund", order="A", amount=300), "Done."]) as sim:
        arguments = (sim.url, tmp_path, guarded)
        process = multiprocessing.get_context("fork").Process(target=refund_with_checkpoints, args=(*arguments, True))
        process.start()
        process.join(60)
        assert process.exitcode == -signal.SIGKILL
        refund_with_checkpoints(*arguments, False)
    assert (tmp_path / "paid").read_text().split() == paid
    assert ("may already have taken effect" in str(sim.requests[-1].tool_results)) == guarded
