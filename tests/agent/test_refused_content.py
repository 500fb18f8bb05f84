"""Content that the API refuses must not fail every later turn."""

import io

from PIL import Image
from support import make_agent

import longwatch as lw
from longwatch.testing import Fault, Simulator, call

ODD = {"type": "container_upload", "file_id": "file_gone"}


def test_a_refused_block_fails_its_own_turn_only():
    def script(request):
        for n, block in enumerate(request.messages[0]["content"]):
            if block["type"] == ODD["type"]:
                return Fault.status(400, message=f"messages.0.content.{n}: no such upload")
        return "Fine."

    with Simulator(script) as sim:
        session = make_agent(sim).session("s")
        assert session.send(["Read this", ODD]).error.reason == "invalid_request"
        assert session.send("Never mind").text == "Fine."
    assert "Read this" in sim.requests[-1].text


def test_an_image_that_the_api_refuses_is_replaced_by_a_reference():
    def screenshot():
        Image.new("RGB", (20, 20)).save(out := io.BytesIO(), "PNG")
        return lw.image(out.getvalue())

    with Simulator([call("screenshot"), Fault.status(400, message="Could not process image"), "Fine."]) as sim:
        assert make_agent(sim, tools=[screenshot]).session("s").send("Look").text == "Fine."
    assert "image not shown; recall ref" in sim.requests[-1].text


def test_thinking_that_the_api_refuses_is_dropped_for_good():
    refusal = Fault.status(400, message="messages.1.content.0: Invalid `signature` in `thinking` block.")
    with Simulator(["One.", refusal, "Two."], thinking=True) as sim:
        session = make_agent(sim).session("s")
        session.send("First")
        assert session.send("Second").text == "Two."
    assert [block["type"] for block in sim.requests[-1].messages[1]["content"]] == ["text"]


def test_steering_arrives_after_the_running_steps_results():
    def work():
        session.steer("Stop after this one")
        return "worked"

    with Simulator([call("work"), "Stopped."]) as sim:
        session = make_agent(sim, tools=[work]).session("s")
        assert session.send("Go").text == "Stopped."
    assert [block["type"] for block in sim.requests[-1].messages[-1]["content"]] == ["tool_result", "text"]
    assert sim.requests[-1].last_user_text == "Stop after this one"
