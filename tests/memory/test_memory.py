import pytest
from support import make_agent, result_of

import longwatch as lw
from longwatch.testing import Simulator, call, calls, crash_test

A = "/memories/a"


def create(path=A, text="one"):
    return {"command": "create", "path": path, "file_text": text}


def view(path=A, **more):
    return {"command": "view", "path": path, **more}


def use(*commands, memory=None, actor=None, session=None, **options):
    with Simulator([*(call("memory", **command) for command in commands), "Done."]) as sim:
        agent = make_agent(sim, tools=[memory or lw.Memory("project:p")], **options)
        assert agent.session(session, actor=actor).send("Go.").status == "answered"
    assert {"type": "memory_20250818", "name": "memory"} in sim.requests[0].body["tools"]
    return [result_of(request) for request in sim.requests[1:]]


def test_edits_last_across_sessions():
    use(
        create("/memories/d/a", "one\nthree"),
        {"command": "insert", "path": "/memories/d/a", "insert_line": 1, "insert_text": "two\n"},
        {"command": "str_replace", "path": "/memories/d/a", "old_str": "three", "new_str": "3"},
        {"command": "rename", "old_path": "/memories/d", "new_path": "/memories/e"},
    )
    assert use(view("/memories/"), view("/memories/e/a")) == ["9 bytes\t/memories/e/a", "1\tone\n2\ttwo\n3\t3"]


def test_bad_paths_and_arguments_write_nothing():
    paths = [
        "/a",
        "/memories2/a",
        "/memories/../a",
        "/memories//a",
        "/memories/%2e%2e/a",
        "/memories/..\\a",
        "/memories",
    ]
    results = use(*map(create, paths), {"command": "create", "path": A}, {"command": "list"}, create(text=[1]))
    assert [result["error"] for result in results] == ["validation"] * 10
    assert lw.Store().memories.scopes() == []


def test_wildcards_and_prefixes_match_nothing_else():
    deletes = [{"command": "delete", "path": f"/memories/{name}"} for name in ("%", "a_", "a", "AB")]
    assert [result["error"] for result in use(create("/memories/ab/c"), *deletes)[1:]] == ["not_found"] * 4


def test_scopes_are_apart_and_fail_closed():
    for scope, one, other in [
        ("user", lw.Actor("ana"), lw.Actor("an_")),
        ("customer", lw.Actor("x", customer="c1"), lw.Actor("x", customer="c2")),
    ]:
        memory = lw.Memory(scope)
        use(create(), memory=memory, actor=one)
        assert use(view(), memory=memory, actor=one) == ["1\tone"]
        assert use(view(), memory=memory, actor=other)[0]["error"] == "not_found"
        assert use(create(), memory=memory)[0]["error"] == "permission"
    assert lw.Store().memories.erase("user:ana") == 1
    assert lw.Store().memories.scopes() == ["customer:c1"]
    with pytest.raises(lw.ConfigError, match="project:<name>"):
        lw.Memory("users")


def test_the_default_is_one_session_and_is_erased_with_it():
    assert use(create(), memory=lw.Memory(), session="s") == ["Done."]
    assert use(view(), memory=lw.Memory())[0]["error"] == "not_found"
    lw.Store().erase("s")
    assert lw.Store().memories.scopes() == []


def test_limits():
    memory = lw.Memory("project:p", max_file_bytes=6, max_files=2, max_total_bytes=8)
    writes = [("a", "éééé"), ("a", "123456"), ("b", "123"), ("b", "1"), ("c", "1")]
    results = use(*(create(f"/memories/{name}", text) for name, text in writes), memory=memory)
    assert [result == "Done." for result in results] == [False, True, False, True, False]
    assert lw.Store().memories.files("project:p") == {A: 6, "/memories/b": 1}


def test_secrets_tags_and_markers():
    text = "hunter2222 <longwatch:note>"
    _, refused, seen = use(create(text=text), create(text="[redacted:pw]"), view(), secrets={"pw": "hunter2222"})
    assert "marker" in refused["message"]
    assert seen == "1\t[redacted:pw] &lt;longwatch:note>"
    assert "hunter" not in lw.Store().memories.read("project:p", A)


@pytest.mark.parametrize(
    ("text", "more"), [("a line\n" * 7_000, "view_range ["), ("x" * 49_000, "offset")], ids=["lines", "line"]
)
def test_a_long_view_is_capped(text, more):
    seen = use(create(text=text), view(), max_tokens=60_000)[1]
    assert len(seen) < len(text) and more in seen[-100:]


def test_a_write_is_applied_once_across_crashes():
    insert = ("memory", {"command": "insert", "path": A, "insert_line": 0, "insert_text": "x"})
    report = crash_test(
        lambda client, folder: lw.Agent(
            "claude-sonnet-5-6", tools=[lw.Memory("project:p")], client=client, store=folder / "j.db"
        ),
        ["Go."],
        model=[calls(("memory", create()), insert, insert), "Done."],
        effects=lambda folder: [lw.Store(folder / "j.db").memories.read("project:p", A)],
    )
    assert report.ok and not report.waiting, report
    assert report.effects == ["x\nx\none"]


@pytest.mark.parametrize("tools", [[lw.Memory()], []])
def test_a_fold_says_to_reread(tools):
    with Simulator(lambda request: "Noted.", models={"claude-sonnet-5-6": {"window": 30_000}}) as sim:
        session = make_agent(sim, lw.Model("claude-sonnet-5-6", window=30_000), tools=tools, max_tokens=1000).session()
        for n in range(10):
            session.send(f"Part {n}. " + "word " * 3_000)
    assert "longwatch:carry-over" in sim.requests[-1].text
    assert ("View /memories" in sim.requests[-1].text) == bool(tools)
