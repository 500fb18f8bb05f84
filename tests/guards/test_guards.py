import asyncio
import contextvars
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from support import make_agent

import longwatch as lw
from longwatch.testing import Simulator, call

KEY = f"sk-ant-{'a' * 30}"


def make_refund(paid, mode="sync", **options):
    def refund(order: str, amount: float, call: lw.Call, reason: str = "none") -> dict:
        paid.append((order, amount))
        return {"order": order, "amount": amount, "session": call.session_id}

    async def arefund(order: str, amount: float, call: lw.Call, reason: str = "none") -> dict:
        return refund(order, amount, call)

    class Shop:
        @lw.tool(**options)
        def refund(self, order: str, amount: float, call: "lw.Call | None" = None, reason: str = "none") -> dict:
            return refund(order, amount, call)

    if mode == "async":
        guarded = lw.tool(arefund, name="refund", **options)
        return lambda *args, **kwargs: asyncio.run(guarded(*args, **kwargs))
    return Shop().refund if mode == "method" else lw.tool(refund, **options)


@pytest.mark.parametrize("mode", ["sync", "async", "method"])
def test_refusal_repeats_limits_and_approvals(mode):
    refund = make_refund(paid := [], mode, limit=lw.Limit("amount", total=500))
    with pytest.raises(lw.NoSession, match="open_session"):
        refund("A", 400)
    with lw.open_session("case"):
        assert refund("A", 400) == {"order": "A", "amount": 400, "session": "case"}
    with lw.open_session("case") as session:
        again = refund(amount=400.0, order="A", reason="none")
        assert "Already done" in again["longwatch"] and again["amount"] == 400
        for _ in range(2):
            with pytest.raises(lw.ApprovalNeeded, match="799") as held:
                refund("B", 399)
        assert [item.id for item in session.pending] == [held.value.item.id] and paid == [("A", 400)]
        session.approve(held.value.item.id)
        with pytest.raises(lw.ApprovalNeeded):
            refund("B", 398)
        assert "longwatch" not in refund("B", 399) and "longwatch" in refund("B", 399)
    with lw.open_session("other"):
        refund("A", 400)
    assert paid == [("A", 400), ("B", 399), ("A", 400)]


def test_an_approval_of_a_repeatable_call_is_used_once_and_an_edit_is_reported():
    refund = make_refund(paid := [], repeatable=True, limit=lw.Limit("amount", per_call=100))
    with lw.open_session("case") as session:
        assert refund("A", 5) == refund("A", 5)
        for edit in (None, {"amount": "lots"}, {"amount": 150}):
            with pytest.raises(lw.ApprovalNeeded) as held:
                refund("B", 200)
            session.inbox.approve(held.value.item.id, by="ann", arguments=edit)
            if edit is None:
                refund("B", 200)
        assert "changed the arguments" in refund("B", 200)["longwatch"]
    assert paid == [("A", 5), ("A", 5), ("B", 200), ("B", 150)]


def test_a_key_spans_sessions_and_a_text_result_stays_text():
    @lw.tool(key=["order"])
    def refund(order: str, amount: int) -> str:
        return '{"ok": true}'

    with lw.open_session("one"):
        assert refund("A", 1) == '{"ok": true}'
    with lw.open_session("two"):
        assert refund("A", 1).startswith("[Already done")
        with pytest.raises(lw.ToolError, match="other arguments"):
            refund("A", 2)


def test_pydantic_arguments_reach_the_tool_as_they_were_given():
    class Payment(pydantic.BaseModel):
        cents: int = pydantic.Field(0, alias="dollars")
        token: pydantic.SecretStr

        @pydantic.field_validator("cents")
        @classmethod
        def in_cents(cls, dollars):
            return dollars * 100

    @lw.tool(limit=lw.Limit("payment.cents", total=500))
    def pay(payment: Payment, tip: int = pydantic.Field(7)) -> list:
        return [payment.cents, payment.token.get_secret_value(), tip]

    with lw.open_session("case") as session:
        assert pay(Payment(dollars=4, token="t")) == [400, "t", 7]
        with pytest.raises(lw.ApprovalNeeded) as held:
            pay(Payment(dollars=3, token="t"))
        session.approve(held.value.item.id)
        assert pay(Payment(dollars=3, token="t")) == [300, "t", 7]


def test_projection_pins_and_redaction():
    @lw.tool(read_only=True, keep=["order_id", "note"], pin=["total"])
    def lookup(order_id: str) -> "Unimported":  # noqa: F821
        if order_id == "bad":
            raise RuntimeError(f"Refused {KEY}")
        return {"order_id": order_id, "total": 12, "note": f"{KEY} hunter2hunter2"}

    assert lookup("A")["total"] == 12
    with lw.open_session("case", secrets=["hunter2hunter2"]) as session:
        shown = lookup("A")
        with pytest.raises(lw.ToolError, match="Refused") as failed:
            lookup("bad")
    assert list(shown) == ["order_id", "note"]
    assert [(fact.name, fact.value) for fact in session.facts] == [("total", 12)]
    seen = f"{shown} {failed.value!r} {list(session.store.export('case'))}"
    assert KEY not in seen and "hunter2" not in seen


def test_identity_holds_in_a_later_request_that_never_sees_the_look_up():
    people = [{"account": name, "email": f"{name}@example.com"} for name in ("sam", "sue")]
    identity = lw.Identity("account", hints=["email"])

    @lw.tool(read_only=True, identity=identity)
    def find(email: str = ""):
        return [person for person in people if email in person["email"]]

    close = lw.tool(lambda account: "Closed.", name="close")
    with lw.open_session("case", tools=[find]):
        with pytest.raises(lw.ToolError, match="not been identified"):
            close("sam")
        several = find()
        assert several["ask_for"] == ["email"] and "hints" not in several and "sam" not in str(several)
        assert find("sam@") == people[0]
    with lw.open_session("case"):
        with pytest.raises(lw.ToolError, match="another customer"):
            close("sue")
        assert close("sam") == "Closed."
    with pytest.raises(lw.NoSession):
        find()


def test_an_exception_leaves_the_outcome_unknown_and_a_tool_error_does_not():
    errors = [lw.ToolError("Declined."), ConnectionError("Reset.")]

    @lw.tool
    def pay():
        raise errors.pop(0)

    with lw.open_session("case"):
        with pytest.raises(lw.ToolError, match="Declined"):
            pay()
        with pytest.raises(lw.OutcomeUnknown, match="Reset"):
            pay()
        with pytest.raises(lw.ApprovalNeeded, match="may already"):
            pay()


def test_a_limit_can_hand_off():
    refund = make_refund(paid := [], limit=lw.Limit.count(total=1, over="handoff"))
    with lw.open_session("case") as session:
        refund("A-11", 1)
        for order in ("B-22", "C-33"):
            with pytest.raises(lw.HandedOff, match="would bring the number of calls to 2"):
                refund(order, 1)
        assert "order=B-22" in session.pending[0].handoff.identifiers and len(paid) == 1


def test_gates_survive_a_second_decorator_a_shared_limit_and_recursion():
    limit = lw.Limit("amount", total=5)
    refund = make_refund(paid := [], limit=limit)
    with lw.open_session("case"):
        with pytest.raises(lw.ApprovalNeeded):
            lw.tool(refund, keep=["order"])("A", 6)
        with pytest.raises(lw.ConfigError, match="use one Limit"):
            make_refund(paid, name="credit", limit=limit)("A", 1)

    @lw.tool(limit=limit)
    def split(amount: int):
        return paid.append(amount) if amount > 1 else split(100)

    with Simulator([call("split", amount=1), "Done."]) as sim:
        make_agent(sim, tools=[split]).session().send("Go")
    assert not paid


def test_threads_share_the_limit_and_each_runs_its_own_object():
    class Till:
        def __init__(self):
            self.paid = []

        @lw.tool(limit=lw.Limit("amount", total=500))
        def pay(self, n: int, amount: int):
            self.paid.append(n)

    tills = [Till() for _ in range(8)]
    both = threading.Barrier(2, timeout=10)
    read = lw.tool(lambda: both.wait(), name="read", read_only=True)
    with lw.open_session("case"), ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(contextvars.copy_context().run, till.pay, n, 100) for n, till in enumerate(tills)]
        assert sum(isinstance(job.exception(), lw.ApprovalNeeded) for job in jobs) == 3
        reads = [pool.submit(contextvars.copy_context().run, read) for _ in range(2)]
        assert {job.result() for job in reads} == {0, 1}
        with ThreadPoolExecutor(1) as bare:
            assert isinstance(bare.submit(tills[0].pay, 9, 1).exception(), lw.NoSession)
    assert all(till.paid in ([], [n]) for n, till in enumerate(tills)) and sum(len(t.paid) for t in tills) == 5


def test_parallel_tasks_act_once():
    paid = []

    @lw.tool
    async def pay(order: str):
        await asyncio.sleep(0.01)
        paid.append(order)

    async def main():
        with lw.open_session("case"):
            await asyncio.gather(*(pay("A") for _ in range(5)))

    asyncio.run(main())
    assert paid == ["A"]


def paying(path, dies=False, **options):
    @lw.tool(**options)
    def pay(order: str, amount: int = 100) -> dict:
        with path.open("a") as log:
            log.write(f"{order}\n")
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"order": order}

    return pay


def in_processes(*works):
    processes = [multiprocessing.get_context("fork").Process(target=lw.open_session("case")(work)) for work in works]
    for process in processes:
        process.start()
    for process in processes:
        process.join(30)
    return [process.exitcode for process in processes]


def test_two_processes_share_the_ledger_and_the_limit(tmp_path):
    pay = paying(tmp_path / "paid", limit=lw.Limit("amount", total=500))

    def work():
        for order in "ABCDE":
            pay(order)
        with pytest.raises(lw.ApprovalNeeded):
            pay("F")

    assert in_processes(work, work) == [0, 0]
    assert (tmp_path / "paid").read_text().split() == list("ABCDE")


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("reconcile", [None, lambda arguments, call: {"order": "A"}], ids=["person", "reconcile"])
def test_the_replay_of_a_killed_call_does_not_pay_again(tmp_path, repeatable, reconcile):
    path, options = tmp_path / "paid", {"repeatable": repeatable, "reconcile": reconcile}
    assert in_processes(lambda: paying(path, dies=True, **options)("A")) == [-signal.SIGKILL]
    pay = paying(path, **options)
    with lw.open_session("case") as session:
        if not reconcile:
            with pytest.raises(lw.ApprovalNeeded):
                pay("A")
            items = {item.kind: item.id for item in session.pending}
            session.settle(items["unknown_effect"], happened=True, result={"order": "A"})
            session.deny(items["approval"])
        assert "Already done" in pay("A")["longwatch"] and path.read_text() == "A\n"
        pay("A")
    assert path.read_text() == "A\n" * (1 + repeatable)


def test_an_agent_injects_the_call_into_a_guarded_method():
    refund = make_refund(paid := [], "method", limit=lw.Limit("amount", total=500))
    with Simulator([call("refund", order="A", amount=400), call("refund", order="B", amount=399), "Held."]) as sim:
        assert make_agent(sim, tools=[refund]).session().send("Go").status == "waiting"
    assert paid == [("A", 400)] and "self" not in str(sim.requests[0].body["tools"])


def test_a_sync_call_does_not_block_the_loop_of_an_async_one():
    @lw.tool
    def note(text: str) -> str:
        return "noted"

    async def main():
        started, finish = asyncio.Event(), asyncio.Event()

        @lw.tool
        async def pay(order_id: str) -> str:
            started.set()
            await finish.wait()
            return "paid"

        with lw.open_session("s"):
            paying = asyncio.create_task(pay("A"))
            await started.wait()
            with pytest.raises(lw.ToolError, match="was not run"):
                note("x")
            finish.set()
            return await paying, note("x")

    assert asyncio.run(main()) == ("paid", "noted")
