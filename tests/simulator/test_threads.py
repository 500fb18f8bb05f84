import anthropic
import pytest

REQUEST = {"model": "claude-sonnet-5-6", "max_tokens": 500, "betas": ["message-threads-2026-08-12"]}


def send(client, text, after=None, **options):
    thread = {"type": "continue", "previous_message_id": after.id} if after else {"type": "create"}
    return client.beta.messages.create(**REQUEST | options, thread=thread, messages=[{"role": "user", "content": text}])


def test_a_thread_holds_the_prompt_and_history(sim, client):
    send(client, "Second.", send(client, "First.", system="Be brief."))
    assert sim.requests[-1].text.split("\n") == ["Be brief.", "First.", "Done.", "Second."]
    assert len(sim.requests[-1].messages) == 1


def test_a_reply_is_continued_once_and_within_five_minutes(sim, client):
    first = send(client, "First.")
    sim.clock.advance(299)
    second = send(client, "Second.", first)
    with pytest.raises(anthropic.BadRequestError) as again:
        send(client, "Other.", first)
    sim.clock.advance(300)
    with pytest.raises(anthropic.NotFoundError) as late:
        send(client, "Third.", second)
    assert (again.value.error_code, late.value.error_code) == ("thread_already_continued", "thread_not_found")


@pytest.mark.parametrize(("options", "error"), [({"system": "New."}, "system"), ({"betas": ["other"]}, "beta header")])
def test_a_continuation_is_checked(client, options, error):
    with pytest.raises(anthropic.BadRequestError, match=error):
        send(client, "Second.", send(client, "First."), **options)
