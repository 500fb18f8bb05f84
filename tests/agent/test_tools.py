import asyncio
import contextvars
import dataclasses
import datetime
import enum
import functools
import sqlite3
import threading
from decimal import Decimal
from typing import Annotated, Literal

import anthropic
import pydantic
import pytest
from support import MODES, make_agent, result_of, run

import longwatch as lw
from longwatch.testing import call, calls


def use(sim, tool, name, mode="send", /, **arguments):
    """Have the model call a tool once, and return what it is told."""
    sim.add(call(name, **arguments), "Done.")
    outcome = run(make_agent(sim, tools=[tool], deps="db").session(), mode, "Go")[-1]
    result = result_of(sim.requests[-1])
    unknown = isinstance(result, dict) and result.get("error") == "outcome_unknown"
    assert outcome.status == ("waiting" if unknown else "answered")
    return result


class Address(pydantic.BaseModel):
    title: str
    zip: Annotated[str, pydantic.Field(pattern=r"^\d{5}$")]


class Speed(enum.Enum):
    FAST = "fast"


def test_arguments_arrive_as_their_types_and_the_call_is_hidden(sim):
    got = []

    def ship(to: Address, on: datetime.date, price: Decimal, speed: Speed, call: lw.Call, unit: Literal["kg"] = "kg"):
        """Ship it.

        Args:
            on: The day.
        """
        got.extend([to, on, price, speed, call.deps, unit])

    to = {"title": "Dr", "zip": "12345"}
    assert "returned nothing" in use(sim, ship, "ship", to=to, on="2024-03-03", price="247.80", speed="fast")
    assert got == [Address(**to), datetime.date(2024, 3, 3), Decimal("247.80"), Speed.FAST, "db", "kg"]
    schema = next(tool for tool in sim.requests[0].body["tools"] if tool["name"] == "ship")["input_schema"]
    assert list(schema["properties"]) == ["to", "on", "price", "speed", "unit"]
    assert schema["properties"]["on"]["description"] == "The day."
    assert "title" in schema["$defs"]["Address"]["properties"]


@pytest.mark.parametrize("arguments", [{}, {"n": "many"}, {"n": 1, "more": 2}])
@pytest.mark.parametrize("ready", [False, True])
def test_bad_arguments_never_reach_the_tool(sim, arguments, ready):
    ran = []

    def count(n: int):
        ran.append(n)

    schema = {
        "type": "object",
        "properties": {"n": {"type": "integer"}},
        "required": ["n"],
        "additionalProperties": False,
    }
    tool = lw.Tool("count", "Count.", schema, lambda given, call: ran.append(given)) if ready else count
    assert use(sim, tool, "count", **arguments)["error"] == "validation"
    assert sim.requests[-1].tool_results[0]["is_error"] and not ran


class Shop:
    stock = 7

    @lw.tool(read_only=True)
    def look(self, sku: "str") -> "OnlyForTypeCheckers":  # noqa: F821
        return [sku, self.stock]

    @lw.tool
    async def alook(self, sku: str):
        return [sku, self.stock]

    def __call__(self, sku: str):
        return [sku, self.stock]


def stocked(sku: str, stock: int, **more):
    return [sku, stock]


def yielded(sku: str):
    yield from (sku, 7)


async def ayielded(sku: str):
    yield sku
    yield 7


@anthropic.beta_tool
def from_sdk(sku: str):
    """Look."""
    return [sku, 7]


@pytest.mark.parametrize("mode", ["send", "asend"])
@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (Shop().look, "look"),
        (Shop().alook, "alook"),
        (Shop(), "Shop"),
        (functools.partial(stocked, stock=7), "stocked"),
        (lw.tool(lambda sku: [sku, 7], name="short"), "short"),
        (yielded, "yielded"),
        (ayielded, "ayielded"),
        (from_sdk, "from_sdk"),
    ],
)
def test_any_callable_can_be_a_tool(sim, tool, name, mode):
    assert use(sim, tool, name, mode, sku="A") == ["A", 7]


def test_the_model_cannot_replace_what_a_partial_has_bound(sim):
    assert use(sim, functools.partial(stocked, stock=7), "stocked", sku="A", stock=1)["error"] == "validation"


def test_a_decorator_above_the_declaration_still_runs(sim):
    def staff_only(function):
        @functools.wraps(function)
        def checked(**arguments):
            raise PermissionError("Staff only.")

        return checked

    @staff_only
    @lw.tool(read_only=True)
    def salary(name: str):
        return 100

    assert use(sim, salary, "salary", name="Ann")["error"] == "permission"


def row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("SELECT 1 AS id").fetchall()


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ([], "[]"),
        (0, "0"),
        (False, "false"),
        (" ", "(The tool succeeded and returned nothing.)"),
        ({"total": Decimal("247.80"), 1: float("nan")}, '{"total":247.80,"1":"nan"}'),
        ("a\0b\ud800", "a\ufffdb\ufffd"),
        ({"\ud800": {"\0"}}, '{"\ufffd":["\ufffd"]}'),
        (dataclasses.make_dataclass("Day", ["on"])(datetime.date(2024, 3, 3)), '{"on":"2024-03-03"}'),
        (Address(title="Dr", zip="12345"), '{"title":"Dr","zip":"12345"}'),
        ({"a": Speed.FAST}.values(), '["fast"]'),
        (row(), '[{"id":1}]'),
        ({"type": "text", "id": 3}, '{"type":"text","id":3}'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_results_are_shown_exactly_and_never_as_errors(sim, value, shown):
    use(sim, lw.tool(lambda: value, name="get"), "get")
    [result] = sim.requests[-1].tool_results
    assert result["content"] == shown and not result.get("is_error")


def test_an_object_with_no_json_form_is_not_shown_as_its_address(sim):
    assert "Shop has no JSON form" in use(sim, lw.tool(lambda: [Shop()], name="get", read_only=True), "get")["message"]


@pytest.mark.parametrize("mode", ["send", "asend"])
@pytest.mark.parametrize(
    ("error", "read_only", "category", "retryable"),
    [
        (ConnectionError("down"), True, "transient", True),
        (KeyError("\ud800"), True, "internal", False),
        (asyncio.CancelledError(), True, "internal", False),
        (ConnectionError("down"), False, "outcome_unknown", False),
        (lw.ToolError("Too late."), False, "business", False),
    ],
)
def test_a_tool_that_raises_gives_a_categorised_error(sim, mode, error, read_only, category, retryable):
    @lw.tool(read_only=read_only)
    async def act():
        raise error

    result = use(sim, act, "act", mode)
    assert (result["error"], result["retryable"]) == (category, retryable)
    assert sim.requests[-1].tool_results[0]["is_error"]


def test_an_unknown_tool_is_an_error_that_lists_the_real_ones(sim):
    assert "yielded" in use(sim, yielded, "missing")["message"]


@pytest.mark.parametrize("mode", ["send", "asend"])
@pytest.mark.parametrize("kind", ["sync", "async", "generator"])
def test_a_hung_tool_is_left_behind_with_its_outcome_unknown(sim, mode, kind):
    release = threading.Event()

    async def waits():
        await asyncio.sleep(60)

    def yields():
        yield release.wait(60)

    hang = {"sync": lambda: release.wait(60), "async": waits, "generator": yields}[kind]
    result = use(sim, lw.tool(hang, name="pay", timeout_seconds=0.05), "pay", mode)
    release.set()
    assert result["error"] == "outcome_unknown" and "0.05 s" in result["message"]


@pytest.mark.parametrize("mode", MODES)
def test_reads_run_together_and_writes_alone_in_order(sim, mode):
    barrier, order = threading.Barrier(3), []

    @lw.tool(read_only=True)
    def read(n: int):
        barrier.wait(10)
        order.append("read")
        return n

    def write(n: int):
        order.append(n)
        return n

    sim.add(calls(("write", {"n": 0}), *[("read", {"n": n}) for n in (1, 2, 3)], ("write", {"n": 4})), "Done.")
    run(make_agent(sim, tools=[read, write]).session(), mode, "Go")
    assert order == [0, "read", "read", "read", 4]
    assert [result_of(sim.requests[-1], n) for n in range(5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("mode", ["send", "asend"])
def test_tools_see_the_callers_context_variables(sim, mode):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    async def aread():
        return tenant.get()

    assert use(sim, lw.tool(lambda: tenant.get(), name="read"), "read", mode) == "acme"
    assert use(sim, aread, "aread", mode) == "acme"


@pytest.mark.parametrize("mode", ["send", "asend"])
def test_an_interrupt_reaches_the_caller_and_the_call_is_not_repeated(sim, mode):
    ran = []

    async def pay():
        ran.append(1)
        raise KeyboardInterrupt

    sim.add(call("pay"), "Checking.")
    session = make_agent(sim, tools=[pay]).session()
    with pytest.raises(KeyboardInterrupt):
        run(session, mode, "Pay")
    assert session.resume().text == "Checking."
    assert ran == [1] and result_of(sim.requests[-1])["error"] == "outcome_unknown"
    assert use(sim, ayielded, "ayielded", sku="A") == ["A", 7]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": yielded}, "takes a list"),
        ({"tools": [yielded, yielded]}, "another tool"),
        ({"tools": [Shop.look]}, "from an instance"),
        ({"tools": [3]}, "A tool is"),
        ({"betas": "one-beta"}, "takes a list"),
        ({"system": 3}, "system is"),
        ({"max_steps": "9"}, "max_steps"),
        ({"options": {"temperature": 0}}, "temperature"),
    ],
)
def test_bad_settings_name_their_cause(sim, options, cause):
    with pytest.raises(lw.ConfigError, match=cause):
        make_agent(sim, **options)


def test_a_misspelt_tool_option_is_named():
    with pytest.raises(lw.ConfigError, match="readonly"):
        lw.tool(readonly=True)(yielded)
