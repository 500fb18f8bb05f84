import multiprocessing
import os
import signal
import socket

import httpx2
import pytest
from batch.kit import FALLBACK, MAIN, assert_each_paid_once, documents, make_job, text_of

import longwatch as lw
from longwatch.testing import FakeClock, Fault

HOUR = 3600


def interrupt_once_sent(sim, count, **options):
    def progress(done, total):
        if sim.batches:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_job(sim, **options).run(documents(count), progress=progress)


@pytest.mark.parametrize(
    ("endpoint", "fault"),
    [
        *[
            ("batch_create", f)
            for f in (Fault.lost_response(), Fault.early_close(""), Fault.error_event("", "api_error"))
        ],
        *[("batch_create", f) for f in (Fault.disconnect(), Fault.overloaded(), Fault.rate_limited())],
        *[("batch_retrieve", f) for f in (Fault.status(404), Fault.early_close(""))],
        *[("batch_results", f) for f in (Fault.status(404), Fault.dropped(""), Fault.early_close(""))],
    ],
)
def test_a_fault_pays_nothing_twice(sim, endpoint, fault):
    sim.batch_seconds = 100
    sim.inject(fault, endpoint=endpoint)
    job = make_job(sim)
    job.run(documents(4))  # results of equal length, so that half of them ends with a whole line
    assert len(sim.batches) == 1
    assert sum(sim.clock.sleeps) < 300
    assert_each_paid_once(sim, job, 4)


def test_a_strangers_batch_of_the_same_size_is_not_taken(sim):
    params = {"model": MAIN, "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}]}
    sim.add("Hello.")
    sim.client().messages.batches.create(requests=[{"custom_id": "a-1", "params": params}])
    sim.inject(Fault.disconnect(), endpoint="batch_create")
    job = make_job(sim)
    job.run(documents(1))
    assert [(e.record["number"], e.attempts) for e in job.results()] == [("N0", 1)]


@pytest.mark.parametrize("live", [False, True])
def test_a_refused_connection_leaves_nothing_in_doubt(sim, live):
    deadline = sim.clock.now() + 60 if live else None
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        job = make_job(sim, client=sim.client(base_url=f"http://127.0.0.1:{unserved.getsockname()[1]}"))
        with pytest.raises(lw.JobStopped, match="connection"):
            job.run(documents(2), deadline=deadline)
    assert job.report().states == {"queued": 2}


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        Fault.status(400, message="Your credit balance is too low to access the API."),
        Fault.status(400, message="output_config.effort: not supported on this model"),
        Fault.spend_cap(),
        Fault.status(403),
    ],
)
def test_a_fault_of_the_account_or_settings_stops_the_job_and_blames_no_document(sim, fault, live):
    sim.outage(MAIN, fault)
    job = make_job(sim)
    with pytest.raises(lw.JobStopped, match=fault.message):
        job.run(documents(2), deadline=sim.clock.now() + 60 if live else None)
    sim.restore(MAIN)
    job.run()
    assert_each_paid_once(sim, job, 2)


def test_only_expired_items_are_sent_again(sim):
    sim.batch_seconds = 48 * HOUR
    interrupt_once_sent(sim, 6)
    sim.batch_seconds = 0
    job = make_job(sim, poll_seconds=HOUR)
    job.run()
    assert [len(batch.custom_ids) for batch in sim.batches] == [6, 3]
    assert_each_paid_once(sim, job, 6)


def test_a_batch_that_someone_cancels_stops_the_job(sim):
    sim.batch_seconds = 60
    interrupt_once_sent(sim, 4)
    sim.client().messages.batches.cancel(sim.batches[0].id)
    job = make_job(sim)
    with pytest.raises(lw.JobStopped, match="canceled"):
        job.run()
    job.run()
    assert_each_paid_once(sim, job, 4)


def test_results_that_the_api_has_dropped_are_asked_for_again(sim):
    sim.batch_seconds = 60
    interrupt_once_sent(sim, 2)
    sim.clock.advance(30 * 24 * HOUR)
    assert make_job(sim).run().states == {"valid": 2}


def test_a_batch_is_priced_by_the_model_that_answered(sim):
    sim.batch_seconds = 60
    interrupt_once_sent(sim, 2)
    job = make_job(sim, model=FALLBACK)
    job.run()
    assert_each_paid_once(sim, job, 2)


def test_the_remainder_goes_live_before_the_deadline(sim):
    sim.batch_seconds = 4 * HOUR
    job = make_job(sim, poll_seconds=600)
    report = job.run(documents(20), deadline=sim.clock.now() + 2 * HOUR)
    assert not report.missed_deadline
    assert {cost.route for cost in report.costs} == {"batch", "live"}
    assert_each_paid_once(sim, job, 20)


@pytest.mark.parametrize(("fault", "warned"), [(Fault.disconnect(), False), (Fault.lost_response(), True)])
def test_an_unconfirmed_batch_does_not_hold_up_the_deadline(sim, caplog, fault, warned):
    sim.batch_seconds = 4 * HOUR
    sim.inject(fault, endpoint="batch_create")
    report = make_job(sim).run(documents(2), deadline=sim.clock.now() + 700)
    assert (report.states, report.missed_deadline) == ({"valid": 2}, False)
    assert ("billed too" in caplog.text) == warned


def test_a_job_too_large_for_live_calls_stays_in_batches(sim):
    report = make_job(sim, live_workers=1, live_seconds=HOUR).run(documents(10), deadline=sim.clock.now() + 8 * HOUR)
    assert [cost.route for cost in report.costs] == ["batch"]


def test_a_job_waits_out_a_sessions_rate_limit(sim):
    start = sim.clock.now()
    sim.add(Fault.rate_limited(retry_after=20), "Hello.")
    # The session's own clock runs ahead, so that the job starts while the limit holds.
    lw.Agent(MAIN, client=sim.client(), clock=FakeClock(start)).session().send("Hi")
    make_job(sim).run(documents(1))
    assert sim.batches[0].created_at >= start + 25


def test_a_session_does_not_wait_out_a_jobs_rate_limit(sim):
    clock = FakeClock(sim.clock.now())
    sim.inject(Fault.rate_limited(retry_after=500), endpoint="batch_create")
    make_job(sim).run(documents(1))
    sim.add("Hello.")
    assert lw.Agent(MAIN, client=sim.client(), clock=clock).session().send("Hi").text == "Hello."
    assert sum(clock.sleeps) == 0 < 500 <= sum(sim.clock.sleeps)


def run_until_killed(sim, point, count, batch_size):
    """Dies at the nth of: before each request, after each response, and the check of each 400th record."""
    points = iter(range(point, -1, -1))

    def maybe_die(*_):
        if next(points) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def rule(record):
        return maybe_die() if int(record.number[1:]) % 400 == 0 else None

    http = httpx2.Client(event_hooks={"request": [maybe_die], "response": [maybe_die]}, verify=False)
    make_job(sim, client=sim.client(http_client=http), batch_size=batch_size, rules=[rule]).run(documents(count))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("point", "count", "batch_size"), [*[(point, 4, 2) for point in range(13)], (8, 1100, 1100)])
def test_a_killed_process_pays_nothing_twice_and_loses_nothing(sim, point, count, batch_size):
    child = multiprocessing.get_context("fork").Process(target=run_until_killed, args=(sim, point, count, batch_size))
    child.start()
    child.join(30)
    assert child.exitcode == -signal.SIGKILL
    job = make_job(sim, batch_size=batch_size)
    assert job.report().total == count
    job.run(documents(count))
    assert_each_paid_once(sim, job, count)
    assert len({text_of(request) for request in sim.attempts}) == len(sim.attempts)
