// The Review page: one field at a time, by keyboard.
"use strict";

(() => {
  const ROWS = 7;
  const TONES = { accepted: "good", corrected: "info", rejected: "bad" };
  const $ = (id) => document.getElementById(id);
  const { source, reason, person } = $("review").dataset;
  const fields = []; // decided ones stay, so that a verdict can be looked at and undone
  const decided = [];
  let at = 0;
  let after = null;
  let shownPassage = null;

  const make = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });
  const percent = (share, none) => (share === null ? none : `${(share * 100).toFixed(1)}%`);
  const say = (id, text, className) => Object.assign($(id), { textContent: text, hidden: !text }, className && { className });
  const path = (field) => `/api/review/fields/${encodeURIComponent(field.id)}`;

  async function load() {
    const query = Object.entries({ source, reason, after }).filter(([, value]) => value);
    const page = await lw.get(`/api/review/fields?${new URLSearchParams(query)}`);
    fields.push(...page.fields);
    after = page.next;
  }

  async function go(index) {
    if (after && index + ROWS >= fields.length) await load();
    at = Math.max(0, Math.min(index, fields.length - 1));
    edit(false);
    draw();
  }

  function draw() {
    const field = fields[at];
    $("done").hidden = Boolean(after) || fields.some(({ state }) => state === "open");
    $("desk").hidden = !field;
    if (!field) return;
    say("field", field.field);
    say("why", field.reason === "sample" ? "Sampled" : "Uncertain", `badge ${field.reason === "sample" ? "info" : "warn"}`);
    say("value", field.value || "(empty)", `value text${field.value.length > 60 ? " long" : ""}${field.value ? "" : " muted"}`);
    say("score", percent(field.score, "Not calibrated"));
    say("confidence", percent(field.confidence, "None"));
    for (const name of ["group", "source", "document"]) $(name).textContent = field[name];
    say("page", field.page ? `Page ${field.page}` : "");
    const to = field.correction === null ? "" : ` to ${field.correction}`;
    say("verdict", field.state === "open" ? "" : `${field.decided_by} ${field.state} this${to}`, `notice text ${TONES[field.state]}`);
    for (const button of $("verdicts").children) button.disabled = field.state !== "open";
    $("undo").disabled = !decided.length;
    const first = Math.max(0, Math.min(at - 2, fields.length - ROWS));
    $("rows").replaceChildren(...fields.slice(first, first + ROWS).map((one, n) => row(one, first + n)));
    if (shownPassage !== field) showPassage((shownPassage = field));
  }

  function row(field, index) {
    const line = make("tr");
    const state = make("td");
    state.append(make("span", field.state, `badge ${TONES[field.state] ?? ""}`));
    line.append(make("td", field.field), make("td", field.correction ?? field.value, "mono"));
    line.append(make("td", field.document, "wide-only muted"), make("td", percent(field.score, "-"), "num wide-only"), state);
    if (index === at) line.setAttribute("aria-current", "true");
    line.addEventListener("click", () => inTurn(() => go(index)));
    return line;
  }

  async function showPassage(field) {
    const quoted = field.excerpt ? make("mark", field.excerpt) : make("span", "There is no excerpt.", "muted");
    say("caveat", "");
    $("passage").replaceChildren(quoted);
    const text = await lw.get(`${path(field)}/source`).catch(() => ({ readable: false }));
    if (shownPassage !== field) return;
    if (!text.readable) {
      return say("caveat", field.excerpt ? "As the model quoted it, not checked against the document." : "", "small text muted");
    }
    const mark = make("mark", text.match);
    $("passage").replaceChildren(text.before, mark, text.after);
    $("passage").scrollTop = text.match ? mark.offsetTop - $("passage").clientHeight / 2 : 0;
    const missing = field.excerpt ? `The model's excerpt was not found here: ${field.excerpt}` : "The model gave no excerpt.";
    say("caveat", text.match ? "" : missing, "small text warn");
  }

  function edit(open) {
    $("correcting").hidden = !open;
    $("verdicts").hidden = open;
    say("problem", "");
    if (!open) return $("correction").blur();
    $("correction").value = fields[at].value;
    $("correction").focus();
    $("correction").select();
  }

  function update(field, now) {
    const change = (now.state === "open") - (field.state === "open");
    for (const count of document.querySelectorAll("[data-count]")) {
      if (!["", field.reason].includes(count.dataset.reason)) continue;
      count.dataset.count = Math.max(0, Number(count.dataset.count) + change);
      count.textContent = Number(count.dataset.count).toLocaleString("en");
    }
    Object.assign(field, now);
  }

  async function decide(verdict, value = null) {
    const field = fields[at];
    if (field?.state !== "open") return;
    try {
      update(field, await lw.post(`${path(field)}/verdict`, { verdict, value }));
      decided.push(field);
    } catch (error) {
      if (error.status === 422 && value !== null) return say("problem", error.message);
      if (![404, 409].includes(error.status)) throw error;
      // Someone else is working here, so what we hold of the queue beyond this field is stale too.
      lw.toast(error.message, "bad");
      update(field, await lw.get(path(field)).catch(() => ({ state: "erased", decided_by: "Someone" })));
      const kept = fields.filter(({ state }) => state !== "open");
      after = null;
      fields.length = 0;
      await load();
      fields.unshift(...kept.filter((one) => one !== field), field);
      return go(kept.length - 1);
    }
    const later = fields.findIndex(({ state }, index) => index > at && state === "open");
    const skipped = fields.findIndex(({ state }) => state === "open");
    await go(later >= 0 ? later : after ? fields.length : skipped >= 0 ? skipped : at);
  }

  async function undo() {
    const field = fields[at]?.decided_by === person ? fields[at] : decided.at(-1);
    if (!field) return;
    update(field, await lw.post(`${path(field)}/undo`));
    if (decided.includes(field)) decided.splice(decided.indexOf(field), 1);
    await go(fields.indexOf(field));
  }

  // A key pressed while a verdict is being saved would land on a field that the person has not seen, so it is dropped.
  async function inTurn(action) {
    if ($("review").ariaBusy === "true") return;
    $("review").ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      lw.toast(error.message, "bad");
    }
    $("review").ariaBusy = "false";
  }

  const actions = {
    next: () => go(at + 1),
    previous: () => go(at - 1),
    accept: () => decide("accepted"),
    reject: () => decide("rejected"),
    correct: () => fields[at]?.state === "open" && edit(true),
    cancel: () => edit(false),
    save: () => decide("corrected", $("correction").value),
    undo,
  };
  const keys = { j: "next", arrowright: "next", k: "previous", arrowleft: "previous", a: "accept", c: "correct", r: "reject", u: "undo" };

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    let name = event.target.matches("input, select, textarea") ? null : keys[event.key.toLowerCase()];
    if (!$("correcting").hidden) {
      const saves = event.key === "Enter" && !event.shiftKey && event.target === $("correction");
      name = event.key === "Escape" ? "cancel" : saves ? "save" : null;
    }
    if (!name) return;
    event.preventDefault();
    if (!event.repeat || name === "next" || name === "previous") inTurn(actions[name]); // a held key decides once
  });
  $("review").addEventListener("click", ({ target }) => {
    const name = target.closest("[data-act]")?.dataset.act;
    if (name) inTurn(actions[name]);
  });
  $("correcting").addEventListener("submit", (event) => {
    event.preventDefault();
    inTurn(actions.save);
  });
  inTurn(() => load().then(() => go(0)));
})();
