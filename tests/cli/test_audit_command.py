import json
from html.parser import HTMLParser

import pytest

NAME = '"><img src=x>[/red]\x1b[2J'
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def test_text_stays_text_in_the_terminal_and_the_page(longwatch, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"id": NAME, "tools": [{"name": NAME}], "messages": CHAT}))
    code, out, _ = longwatch("audit", "a.json", "--html", "a.html")
    assert (code, "<img src=x>[/red]" in out, "\x1b" in out) == (0, True, False)
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "a.html").read_text())
    assert NAME in texts
    assert "polyline" in tags
    assert tags.isdisjoint({"img", "script", "link"})


def test_a_bad_line_fails_the_command_but_not_the_report(longwatch, tmp_path):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(CHAT)}\n{{oops\n")
    code, out, err = longwatch("audit", "a.jsonl", "absent.jsonl", "--json")
    report = json.loads(out)
    assert (code, report["problem_count"], report["conversations"]) == (1, 2, {"messages": 1})
    assert "a.jsonl, line 2: not JSON" in err
    assert "cannot read absent.jsonl" in err


def test_the_page_never_replaces_an_input(longwatch, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(CHAT))
    assert longwatch("audit", "a.json", "--html", "./a.json").code == 1
    assert json.loads((tmp_path / "a.json").read_text()) == CHAT


@pytest.mark.parametrize("command", ["audit", "audit log.json --html=", "replay", "calibrate", "stats", "trace", ""])
@pytest.mark.parametrize("url", ["postgresql://ann:hunter2@db/x", "postgres://db/x?password=hunter2"])
def test_a_database_url_in_the_wrong_place_is_not_echoed(longwatch, command, url):
    code, out, err = longwatch(*f"{command} {url}".replace("= ", "=").split())
    assert (code, out) == (1, "")
    assert "--store" in err and "hunter2" not in err
