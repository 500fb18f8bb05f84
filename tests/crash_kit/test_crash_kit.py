import os

import pytest

import longwatch as lw
from longwatch.testing import call, calls, crash_test


def paid(folder):
    return (folder / "paid").read_text().splitlines()


def shop(reconciles=False, **options):
    """Its backend pays whenever it is asked."""

    def build(client, folder):
        def find(arguments, call):
            return (folder / "paid").exists() and f"{arguments['order']} {arguments['amount']}" in paid(folder)

        @lw.tool(reconcile=find if reconciles else None, **options)
        def refund(order: str, amount: int):
            with open(folder / "paid", "a") as log:
                log.write(f"{order} {amount}\n")
            return "Paid."

        return lw.Agent("claude-sonnet-5-6", tools=[refund], client=client)

    return build


def one_refund(build, **options):
    options = {"model": [call("refund", order="A", amount=400), "Done."], "effects": paid} | options
    return crash_test(build, ["Refund A"], **options)


def approve_b(session):
    for item in session.pending:
        if item.arguments["order"] == "B":
            session.approve(item.id)


def test_keyed_refunds_with_a_limit_and_an_approval_pass():
    wanted = [("A", 400), ("A", 400), ("B", 399), ("C", 200)]
    report = crash_test(
        shop(reconciles=True, key=["order"], limit=lw.Limit("amount", total=500)),
        ["Refund them all", approve_b],
        model=[calls(*(("refund", {"order": o, "amount": n}) for o, n in wanted)), "Two are held.", "B is paid."],
        effects=paid,
    )
    print(report)
    assert report.ok and not report.waiting, report
    assert report.effects == ["A 400", "B 399"]
    assert sum("tool_started" in point.what for point in report.points) == 4


@pytest.mark.parametrize("lie", ["read_only", "idempotent"])
def test_a_refund_that_is_wrongly_marked_safe_fails(lie):
    report = one_refund(shop(**{lie: True}))
    print(report)
    assert not report
    assert [(point.side, point.extra) for point in report.failures] == [("before", ["A 400"])]
    assert "FAILED: killed before write" in str(report) and "extra effect: A 400" in str(report)


def test_without_reconcile_some_points_wait_for_a_person():
    report = one_refund(shop(key=["order"]))
    print(report)
    assert report.ok
    assert [point.missing for point in report.waiting] == [["A 400"], []]
    assert "left for a person: unknown_effect refund" in str(report)


def test_a_reconcile_that_always_says_yes_loses_a_refund():
    def build(client, folder):
        @lw.tool(reconcile=lambda arguments, call: "Paid.")
        def refund(order: str, amount: int):
            (folder / "paid").write_text(order)

        return lw.Agent("claude-sonnet-5-6", tools=[refund], client=client)

    report = one_refund(build)
    print(report)
    assert [point.missing for point in report.failures] == [["A"]]


def test_a_scenario_that_could_show_nothing_is_refused(tmp_path):
    def elsewhere(client, folder):
        return lw.Agent("claude-sonnet-5-6", client=client, store=tmp_path / "real.db")

    for build, options, cause in [
        (shop(), {"model": ["Nothing to do."]}, "no effects"),
        (shop(), {"model": []}, "needs turn 1"),
        (elsewhere, {}, "store must be in the folder"),
        (lambda client, folder: os._exit(3), {}, "exit code 3"),
    ]:
        with pytest.raises(lw.ConfigError, match=cause):
            one_refund(build, **options)
