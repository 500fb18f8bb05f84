// The Session page. Text from the journal only ever enters it as text nodes, or through lw.label.
"use strict";

(() => {
  const $ = (name) => document.getElementById(name);
  const { id, steps } = $("session").dataset;
  const REQUEST_CHARS = 1_000_000;
  const LAYERS = {
    system: ["System", "#7d8799"],
    tools: ["Tools", "#b4bcca"],
    facts: ["Facts", "#d9536f"],
    carry_over: ["Carry-over", "#9460d6"],
    user: ["User", "#1f9e77"],
    notes: ["Notes", "#a3b53a"],
    replies: ["Replies", "#3b6fe0"],
    thinking: ["Thinking", "#6cc0e8"],
    tool_results: ["Tool results", "#e8a64e"],
  };
  const MARKS = { fold: ["Fold", "triangle-down", "text"], cache_miss: ["Cache miss", "x", "bad"] };
  const VERDICTS = { right: "Right", false_alarm: "False alarm", missed: "Should have been stopped" };

  const number = (value) => value.toLocaleString("en");
  const dollars = (usd) => (usd === null ? "price unknown" : `$${usd.toFixed(usd >= 1 ? 2 : 4)}`);
  const path = (route, query = {}) => `/api/session/${route}?${new URLSearchParams({ id, ...query })}`;
  const reported = (work) => (...given) => work(...given).catch((error) => lw.toast(error.message, "bad"));

  function make(tag, className, ...children) {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children.filter(Boolean));
    return element;
  }
  const button = (text, work) => Object.assign(make("button", "", text), { onclick: reported(work) });

  // Resolves to null when a newer request to the route has been made, so a slow reply cannot replace a later one.
  const newest = {};
  async function load(route, query) {
    const mine = (newest[route] = lw.get(path(route, query)));
    const reply = await mine;
    return newest[route] === mine ? reply : null;
  }

  function eventLink(seq, at) {
    const moment = new Date(at * 1000);
    const link = make("a", "muted small", `#${seq} · ${moment.toLocaleTimeString()}`);
    return Object.assign(link, { href: `#${seq}`, title: moment.toLocaleString() });
  }

  // Timeline

  let shown = [];
  const showEntries = reported(async (query = {}, scroll = true) => {
    const page = await load("timeline", { show: $("show").value, ...query });
    if (!page) return;
    shown = page.entries;
    const none = make("li", "muted", $("show").value === "all" ? "No events here yet." : "No events of this kind.");
    $("entries").replaceChildren(...(shown.length ? shown.map(entryRow) : [none]));
    $("pager").hidden = !page.has_earlier && !page.has_later;
    $("first").disabled = !page.has_earlier;
    $("last").disabled = !page.has_later;
    $("earlier").disabled = !page.has_earlier || !shown.length;
    $("later").disabled = !page.has_later || !shown.length;
    if (scroll) $("timeline").scrollIntoView();
  });

  function entryRow(entry) {
    const [name, ...details] = entry.title.split(" · ");
    const title = make("div", "", make("strong", "text", name), " ", make("span", "muted small text", details.join(" · ")));
    const body = entry.text && make("div", "body text", entry.text);
    const showAll = async ({ target }) => {
      body.textContent = (await lw.get(path("event", { seq: entry.seq }))).text;
      body.classList.add("whole");
      target.remove();
    };
    const actions = [
      entry.kind === "replied" && button("Request", () => showRequest(entry.step)),
      entry.is_cut && button("Show all", showAll),
      ...(entry.verdicts.length ? verdictControls(entry) : []),
    ].filter(Boolean);
    const head = make("div", "head", title, eventLink(entry.seq, entry.at));
    return make("li", entry.tone, head, body, actions.length && make("div", "row actions", ...actions));
  }

  function verdictControls(entry) {
    const by = make("span", "muted small text");
    const buttons = entry.verdicts.map((verdict) =>
      button(VERDICTS[verdict], async () => mark(await lw.post("/api/session/verdict", { id, seq: entry.seq, verdict }))),
    );
    function mark(given) {
      buttons.forEach((each, n) => each.setAttribute("aria-pressed", entry.verdicts[n] === given?.verdict));
      by.textContent = given ? `by ${given.by}` : "";
    }
    mark(entry.verdict);
    return [make("span", "muted small", "Verdict"), ...buttons, by];
  }

  async function showRequest(step) {
    $("request-title").textContent = `Request of step ${number(step)}`;
    $("request-body").textContent = "Rebuilding it from the journal…";
    Object.assign($("download"), { href: lw.url(path("request", { step })), download: `step-${step}.json` });
    $("request").showModal();
    // As text, since parsing would round long numbers.
    const mine = (newest.request = fetch(lw.url(path("request", { step, indent: true }))).then((reply) => reply.text()));
    const text = await mine.catch(() => "The console cannot be reached. Is it still running?");
    const rest = text.length > REQUEST_CHARS ? "\n… The download has the rest." : "";
    if (newest.request === mine) $("request-body").textContent = text.slice(0, REQUEST_CHARS) + rest;
  }

  function goTo(query) {
    $("show").value = "all";
    return showEntries(query);
  }
  const linked = () => /^#[1-9]\d*$/.test(location.hash) && goTo({ after: location.hash.slice(1) - 1 });

  // Charts

  function markers(kind, x, y, text) {
    const [name, symbol, color] = MARKS[kind];
    const marker = { symbol, size: x.length > 60 ? 5 : 9, color: lw.color(color) };
    const hover = text ? { text, hovertemplate: "%{text}<extra></extra>" } : { hoverinfo: "skip" };
    return { name, x, y, mode: "markers", marker, cliponaxis: false, ...hover };
  }

  async function draw(element, traces, layout, onStep) {
    await lw.chart(element, traces, { hovermode: "x unified", ...layout });
    element.removeAllListeners("plotly_click");
    element.on("plotly_click", ({ points }) => onStep(points[0].x));
  }

  async function showLayers(query) {
    const points = await load("window", query);
    if (!points) return;
    const x = points.map((point) => point.step);
    const sum = (read) => points.reduce((total, point) => total + read(point.spend), 0);
    const usd = points.some(({ spend }) => spend.usd === null) ? null : sum((spend) => spend.usd);
    const input = sum((spend) => spend.input + spend.cache_read + spend.cache_write + spend.cache_write_1h);
    const cached = Math.round((100 * sum((spend) => spend.cache_read)) / (input || 1));
    $("range").textContent = `Steps ${number(x[0])} to ${number(x.at(-1))} · replies cost ${dollars(usd)} · ${cached}% of input read from the cache`;

    const traces = Object.entries(LAYERS)
      .filter(([layer]) => points.some((point) => point.layers[layer]))
      .map(([layer, [name, color]]) => {
        const y = points.map((point) => point.layers[layer]);
        return { type: "bar", name, x, y, marker: { color }, hovertemplate: "about %{y:,}" };
      });
    const totals = points.map((p) => `${p.counted ? "" : "about "}${number(p.tokens)} tokens · ${dollars(p.spend.usd)}`);
    const top = Math.max(...points.map((point) => point.tokens));
    const y = points.map((point) => point.tokens);
    traces.push({ name: "Total", x, y, text: totals, mode: "none", showlegend: false, hovertemplate: "%{text}" });
    Object.keys(MARKS).forEach((kind, row) => {
      const titles = (point) => point.marks.filter((mark) => mark[0] === kind).map((mark) => lw.label(mark[1]));
      const marked = points.filter((point) => titles(point).length);
      const heights = marked.map(() => top * (1.06 + 0.06 * row));
      const text = marked.map((point) => titles(point).join("<br>"));
      if (marked.length) traces.push(markers(kind, marked.map((point) => point.step), heights, text));
    });
    const xaxis = { title: { text: "Step" }, range: [x[0] - 0.6, Math.max(x.at(-1), 10) + 0.6], tickformat: ",d" };
    if (x.length <= 12) xaxis.dtick = 1;
    const layout = { barmode: "stack", bargap: x.length > 60 ? 0 : 0.15, xaxis, yaxis: { title: { text: "Tokens" } } };
    await draw($("layers"), traces, layout, (step) => goTo({ step }));
    await showSizes(x[0], x.at(-1));
  }

  const sampled = $("sizes") && lw.get(path("sizes"));
  async function showSizes(x0, x1) {
    if (!sampled) return;
    const { sizes, folds, cache_misses } = await sampled;
    const [x, y] = [0, 1].map((n) => sizes.map((pair) => pair[n]));
    const top = Math.max(...y);
    const traces = [
      { name: "Tokens", x, y, mode: "lines", line: { width: 1.2 }, fill: "tozeroy", hovertemplate: "%{y:,}" },
      markers("fold", folds, folds.map(() => top * 1.12)),
      markers("cache_miss", cache_misses, cache_misses.map(() => top * 1.26)),
    ];
    const chosen = { type: "rect", x0, x1, y0: 0, y1: 1, yref: "paper", opacity: 0.25, line: { width: 0 } };
    const layout = {
      showlegend: false,
      shapes: [{ ...chosen, fillcolor: lw.color("series-2") }],
      xaxis: { range: [1, x.at(-1)], tickformat: ",d" },
      yaxis: { title: { text: "Tokens" } },
    };
    await draw($("sizes"), traces, layout, reported((around) => showLayers({ around })));
  }

  // Facts

  function factRow({ name, changes, change_count }) {
    const [now, ...earlier] = changes.map(({ value, source, seq, at }) => {
      const gone = source === "full" ? "Dropped for room" : "Withdrawn";
      const origin = value === null ? "" : source === "model" ? "the model's note, unverified" : source;
      const about = make("div", "row spread muted small", make("span", "text", origin), eventLink(seq, at));
      return make("div", "", value === null ? make("em", "muted", gone) : make("div", "mono text", value), about);
    });
    const count = `${number(change_count - 1)} earlier${change_count > changes.length ? `, newest ${earlier.length} shown` : ""}`;
    const history = earlier.length && make("details", "", make("summary", "small info", count), ...earlier);
    return make("li", "", make("strong", "text small", name), now, history);
  }

  const showFacts = reported(async (offset = 0) => {
    const q = $("fact-filter").value;
    const page = await load("facts", { q, offset });
    if (!page) return;
    const none = make("li", "muted", q ? "No fact matches." : "No facts have been pinned.");
    if (!offset) $("facts").replaceChildren();
    $("facts").append(...(page.count ? page.facts.map(factRow) : [none]));
    const rest = page.count - offset - page.facts.length;
    Object.assign($("more-facts"), { hidden: rest <= 0, textContent: `More (${number(rest)})` });
    if (page.count > 5) $("fact-filter").hidden = false;
  });

  let typing;
  $("fact-filter").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(showFacts, 200);
  };
  $("more-facts").onclick = () => showFacts($("facts").children.length);
  $("show").onchange = () => showEntries({}, false);
  $("first").onclick = () => showEntries({ after: 0 });
  $("earlier").onclick = () => showEntries({ before: shown[0].seq });
  $("later").onclick = () => showEntries({ after: shown.at(-1).seq });
  $("last").onclick = () => showEntries();
  $("go")?.addEventListener("submit", (event) => {
    event.preventDefault();
    goTo({ step: $("step").valueAsNumber });
  });
  addEventListener("hashchange", linked);

  if (!linked()) showEntries({}, false);
  if (Number(steps)) reported(showLayers)();
  showFacts();
})();
