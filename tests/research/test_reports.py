import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import make_agent

import longwatch as lw
from longwatch.testing import Reply, Simulator, call, calls

EXAMPLES = Path(__file__).parents[2] / "examples"


def said(text, source="a", **details):
    return {"claim": text, "excerpt": text, "source": source, **details}


def report_on(sources, *findings, answer="Done."):
    @lw.tool(read_only=True)
    def read() -> list:
        """Read."""
        return [lw.Source(k, v, published="2026-01-02") if isinstance(v, str) else v for k, v in sources.items()]

    with Simulator([call("read"), call("record_findings", findings=list(findings)), answer]) as sim:
        session = make_agent(sim, tools=[read, lw.Findings()]).session("s")
        session.send("What is known?")
        return lw.Report.of(session)


def citing(*claims):
    return Reply([{"type": "text", "text": c, "citations": [{"cited_text": c, **where}]} for c, where in claims])


def in_result(source, n=0):
    where = {"source": source.id, "title": "t", "start_block_index": 0, "end_block_index": 1}
    return {"type": "search_result_location", "search_result_index": n, **where}


def in_document(n):
    where = {"document_title": None, "start_char_index": 0, "end_char_index": 9}
    return {"type": "char_location", "document_index": n, **where}


def document(title, text):
    source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "title": title, "source": source, "citations": {"enabled": True}}


def test_the_example_reports_what_its_files_say(tmp_path):
    shutil.copy(EXAMPLES / "research.py", tmp_path)
    audit = shutil.copytree(EXAMPLES / "research_sources", tmp_path / "research_sources") / "city-audit.md"
    audit.write_text(audit.read_text().replace("91%", "77%"))
    done = subprocess.run([sys.executable, tmp_path / "research.py"], cwd="/", capture_output=True, text=True)
    assert done.returncode == 0 and "scripted" in done.stderr
    supported, rest = done.stdout.split("## Contested")
    assert "77%" in supported and "4.2 million" not in supported
    assert "| 4.2 million | 2025 | operator-report.md, line 6 | 2026-03-12 | ticket sales" in rest
    assert "| 3.9 million | 2025 | city-audit.md" in rest
    assert "503" in rest.split("## Gaps")[1] and "pier-notice.md" in rest.split("## Checked without a match")[1]


TEXT = "Revenue was $4.2 Million in 2025. Margin was -3% overall. It is not true that the plant has closed."
REVENUE = "Revenue was $4.2 Million in 2025"


@pytest.mark.parametrize(
    ("claim", "details", "problem"),
    [
        ("Revenue doubled", {"excerpt": "Revenue doubled"}, "is not in"),
        (REVENUE, {"source": "elsewhere"}, "not retrieved"),
        (REVENUE, {"source": "", "excerpt": ""}, "no source"),
        ("Revenue was $4.2 Billion", {}, "figure"),
        ("Revenue was €4.2 million", {}, "figure"),
        ("Revenue was nine million", {}, "figure"),
        ("Revenue was USD9m", {}, "figure"),
        ("Revenue grew 2%", {}, "figure"),  # a 2 is in the publication date
        ("Revenue was $4.2 million in 2026", {}, "figure"),
        ("Revenue was $4.2", {"excerpt": "Revenue was $4.2"}, "figure"),
        ("Margin was 3%", {"excerpt": "3% overall"}, "figure"),
        ("The plant has closed", {"excerpt": "the plant has closed"}, "negation"),
        ("The chief executive resigned", {}, "shares no word"),
        (REVENUE, {"value": "5 million"}, "value"),
        (REVENUE, {"period": "2024"}, "period"),
        (REVENUE, {"period": "Q3 2025"}, "period"),
        ("Revenue grew 2025%", {}, "figure"),
    ],
)
def test_a_claim_that_goes_beyond_its_source_is_flagged(claim, details, problem):
    report = report_on({"a": TEXT}, said(claim) | {"excerpt": REVENUE} | details)
    assert not report.supported and problem in report.unsupported[0].problem


def test_a_figure_may_be_rewritten_but_not_invented_in_the_answer():
    finding = said("Sales came to 4,200,000 dollars") | {"excerpt": REVENUE}
    report = report_on({"a": TEXT}, finding, answer="1. It was $4.2m in 2025, up 2%.")
    assert len(report.supported) == 1 and report.unsupported_figures == ["2%"]


def test_a_result_that_repeats_the_query_supports_nothing():
    @lw.tool(read_only=True)
    def search(query: str) -> str:
        """Search."""
        return f"0 hits: {query}"

    finding = said("Revenue was 9 million", 'search({"query":"Revenue was 9 million"})')
    with Simulator([call("search", query=finding["claim"]), call("record_findings", findings=[finding]), "."]) as sim:
        session = make_agent(sim, tools=[search, lw.Findings()]).session("s")
        session.send("Revenue?")
    assert "repeats the request" in lw.Report.of(session).unsupported[0].problem


@pytest.mark.parametrize(
    ("quantity", "value", "period", "conflicts", "notes"),
    [
        ("revenue", "$3.9 million", "2025", 1, 0),
        ("Total revenues 2025", "$3.9 million", "FY2025", 1, 0),
        ("revenue", "$3.9 million", "last year", 1, 0),
        ("revenue", "$3.9 million", "the year ended 31 December 2025", 1, 0),
        ("revenue", "€4.2 million", "calendar 2025", 1, 0),
        ("revenue", "4,200,000 dollars", "2025", 0, 0),
        ("revenue", "$3.9 million", "2024", 0, 1),
        ("revenue", "$1.1 million", "first quarter of 2025", 0, 1),
    ],
)
def test_differing_values(quantity, value, period, conflicts, notes):
    other = f"It took {value} in {period}"
    report = report_on(
        {"a": TEXT, "b": other},
        said(REVENUE, quantity="revenue", value="$4.2 million", period="2025"),
        said(other, "b", quantity=quantity, value=value, period=period),
        said("Sales reached $4.2 million") | {"excerpt": REVENUE},
    )
    assert (len(report.contested), len(report.notes)) == (conflicts, notes)
    assert len(report.supported) == (0 if conflicts else 3)


def test_combined_input_keeps_its_records_and_cited_claims_can_conflict(tmp_path):
    (tmp_path / "a.md").write_text("# Sales\n\nRevenue was 4.2 million in 2025.\n")
    one = lw.Source.from_file(tmp_path / "a.md", published="2026-02-03")
    two = lw.Source("b", "Revenue was 3.9 million in 2025.")
    earlier = report_on({"a": TEXT}, said(REVENUE)).supported
    reply = citing(("Revenue was 4.2 million in 2025.", in_result(one)), (two.text, in_result(two, 1)))
    with Simulator([reply]) as sim:
        session = make_agent(sim).session("combined")
        session.send(lw.combine("What was revenue?", [one, two], earlier))
    sent = sim.requests[0].messages[0]["content"]
    assert REVENUE in sent[0]["text"] and sent[-1]["text"] == "Question: What was revenue?"
    report = lw.Report.of(session)
    assert report.question == "What was revenue?" and not report.supported
    support = report.contested[0].findings[0].support[0]
    assert (support.source.published, support.source.path, support.location) == ("2026-02-03", one.path, "line 3")


def test_a_document_index_means_the_same_document_after_a_fold():
    old, new = "The bridge opened in spring.", "The tunnel opened in autumn."
    with Simulator([citing((old, in_document(0)))]) as sim:
        context = lw.Context(ceiling_tokens=4_000, keep_steps=1, keep_tokens=0, task_tokens=0, words_tokens=0)
        session = make_agent(sim, context=context).session("s")
        session.send([document("old", old), "When?"])
        sim.script = lambda request: "Noted. " * 600
        for _ in range(6):
            session.send("Go on.")
        assert session.folds

        def cite_the_last(request):
            blocks = [block for m in request.messages if isinstance(m["content"], list) for block in m["content"]]
            return citing((new, in_document(sum(block["type"] == "document" for block in blocks) - 1)))

        sim.script = cite_the_last
        session.send([document("new", new), "And this?"])
    found = {f.claim: f.support[0].source.address for f in lw.Report.of(session).supported}
    assert found == {old: "old", new: "new"}


def test_a_pdf_citation_keeps_its_page(tmp_path):
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def entry(**items):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in items.items()})

    writer = PdfWriter()
    for _ in range(2):
        page, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        stream.set_data(b"BT /F 12 Tf 20 200 Td (The dam holds water.) Tj ET")
        font = entry(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        page.update(entry(Resources=entry(Font=entry(F=font)), Contents=writer._add_object(stream)))
    writer.write(tmp_path / "a.pdf")
    where = {"type": "page_location", "document_index": 0, "start_page_number": 2, "end_page_number": 3}
    with Simulator([citing(("The dam holds water.", where), ("The dam has burst.", where))]) as sim:
        session = make_agent(sim).session("s")
        session.send([lw.pdf(tmp_path / "a.pdf", title="Survey", citations=True), "Is it safe?"])
    report = lw.Report.of(session)
    assert [f.support[0].location for f in report.supported] == ["page 2"]
    assert [f.claim for f in report.unsupported] == ["The dam has burst."]


def test_sections_keep_their_lines_through_two_levels_of_synthesis():
    parts = lw.Source("book", "# One\n\nOutput was 40 tons.\n\n# Two\n\nWaste was 7 tons.\n").sections()
    assert [part.title for part in parts] == ["One", "Two"]

    @lw.tool(read_only=True)
    def read(n: int) -> lw.Source:
        """Read a section."""
        return parts[n]

    def model(request):
        tools, step = {tool["name"] for tool in request.body["tools"]}, len(request.messages) // 2
        if step > 1:
            return "Done."
        if "read" in tools:
            if not step:
                return call("read", n=int(request.last_user_text[0]))
            block = request.tool_results[0]["content"][0]
            return call("record_findings", findings=[said(block["content"][1]["text"], block["source"])])
        if not step:
            return call("lead", task="All") if "lead" in tools else calls(*(("part", {"task": n}) for n in "01"))
        ids = [f["id"] for r in request.tool_results for f in json.loads(r["content"])["findings"] if "sources" in f]
        claims = ["Top: 40 tons, 7 wasted", "Top: 33 tons net"] if "lead" in tools else ["Middle: 40 and 7"]
        bases = [ids[0]] if "lead" in tools else ids
        return call("record_findings", findings=[{"claim": claim, "based_on": bases} for claim in claims])

    with Simulator(model) as sim:
        lead = lw.Subagent("lead", "Leads.", tools=[lw.Subagent("part", "Reads.", tools=[read])])
        session = make_agent(sim, tools=[lead]).session("s")
        session.send("Sum up.")
    report = lw.Report.of(session)
    top = next(f for f in report.supported if f.claim.startswith("Top"))
    assert sorted(item.location for item in top.support) == ["line 3", "line 7"]
    assert [f.claim for f in report.unsupported] == ["Top: 33 tons net"]


def test_a_sources_text_stays_text():
    from markdown_it import MarkdownIt

    text = "# <script>x</script> ![a](b) **bold** `code` | \x1b[2J &amp;"
    report = report_on({"a": text}, said(text))
    assert json.loads(report.to_json())["supported"][0]["support"][0]["excerpt"] == text
    assert "\x1b" not in report.to_markdown()
    for page in (report.to_html(), MarkdownIt().render(report.to_markdown())):
        assert "# &lt;script&gt;x&lt;/script&gt; ![a](b) **bold** `code` |" in page and "<script" not in page


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_stale_names_the_claims_whose_files_changed(tmp_path, encoding, newline):
    def stale():
        command = [Path(sys.executable).with_name("longwatch"), "stale", saved]
        return subprocess.run(command, capture_output=True, text=True)

    file, saved = tmp_path / "a.md", tmp_path / "report.json"
    file.write_text(TEXT)
    report = report_on({"a": lw.Source.from_file(file, address="a")}, said(REVENUE))
    saved.write_text(report.to_json(), encoding, newline=newline)
    assert lw.Report.load(saved).stale() == []
    file.write_text("Withdrawn.")
    done = stale()
    assert done.returncode == 1 and REVENUE in done.stdout and "changed" in done.stdout
    file.unlink()
    assert [item.change for item in report.stale()] == ["missing"]
    saved.write_text(report.to_markdown())
    with pytest.raises(lw.InputError, match="not a report's JSON form"):
        lw.Report.load(saved)


def test_a_finding_with_no_value_or_no_quantity_is_still_compared():
    texts = {"a": "Revenue rose 5% to 4.2 million.", "b": "Revenue was 3.9 million."}
    report = report_on(texts, said(texts["a"], quantity="revenue"), said(texts["b"], "b"))
    assert len(report.contested) == 1 and not report.supported


def test_a_citation_may_span_the_blocks_of_a_search_result():
    parts = [{"type": "text", "text": text} for text in ("The pier is open.", "Boats run daily.")]
    block = {"type": "search_result", "source": "kb", "title": "t", "content": parts, "citations": {"enabled": True}}
    where = in_result(lw.Source("kb", "")) | {"source": "kb", "end_block_index": 2}
    with Simulator([citing(("The pier is open.Boats run daily.", where))]) as sim:
        session = make_agent(sim).session("s")
        session.send([block, "Is it open?"])
    assert lw.Report.of(session).supported[0].support[0].source.address == "kb"


@pytest.mark.parametrize("pauses", [False, True])
def test_the_report_has_the_whole_answer_around_a_server_search(pauses):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    first, rest = [{"type": "text", "text": "Sales were 41"}, use], [found, {"type": "text", "text": "7 shops shut."}]
    with Simulator([Reply(first, "pause_turn"), Reply(rest)] if pauses else [Reply(first + rest)]) as sim:
        session = make_agent(sim, tools=[{"type": "web_search_20250305", "name": "web_search"}]).session("s")
        text = session.send("What is known?").text
    report = lw.Report.of(session)
    assert report.answer == text == "Sales were 41\n\n7 shops shut."
    assert report.unsupported_figures == ["41", "7"]
