// Sends an item's decisions, and keeps the list and the item up to date with what others do.
"use strict";

(() => {
  const REFRESH_MS = 10000;
  const drafts = new Map(); // by field id, so that what a person has typed outlives a refresh
  const served = new Map(); // each live part as the server last sent it
  let latest = 0;

  // A field reports its line ends as "\n" whatever it was given, so only one that was typed in can count as changed.
  const editedArguments = () =>
    [...document.querySelectorAll("[data-argument]")].filter(
      (field) => drafts.has(field.id) && field.value !== field.defaultValue,
    );

  function showEdits() {
    const approve = document.querySelector("[data-action=approve]");
    if (!approve) return;
    const edited = editedArguments();
    approve.textContent = edited.length ? "Approve with changes" : "Approve";
    if (edited.length) edited[0].closest("details").open = true;
  }

  async function refresh() {
    const mine = ++latest;
    const response = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
    if (response?.status === 404) return location.reload(); // erased, so its text must leave the screen too
    if (response?.status === 401) return lw.toast("You are signed out, so this page may be out of date.", "bad");
    if (!response?.ok) return lw.toast("The console does not answer, so this page may be out of date.", "bad");
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (mine !== latest) return;
    document.title = fresh.title;
    const focused = document.activeElement?.id;
    for (const part of fresh.querySelectorAll("[data-live]")) {
      if (served.get(part.id) === part.outerHTML) continue;
      served.set(part.id, part.outerHTML);
      document.getElementById(part.id)?.replaceWith(part);
      for (const field of part.querySelectorAll("input[id], textarea[id]")) Object.assign(field, drafts.get(field.id));
    }
    document.getElementById(focused)?.focus({ preventScroll: true });
    lw.localTimes();
    showEdits();
  }

  function bodyOf(form, button) {
    const body = JSON.parse(button.dataset.with ?? "{}");
    for (const field of form.querySelectorAll("[name]")) {
      body[field.name] = field.type === "checkbox" ? field.checked : field.value;
    }
    if (button.dataset.action === "approve") {
      body.typed = Object.fromEntries(editedArguments().map((field) => [field.dataset.argument, field.value]));
    }
    return body;
  }

  document.addEventListener("submit", async (event) => {
    const { target: form, submitter: button } = event;
    if (!button?.dataset.action) return;
    event.preventDefault();
    const buttons = form.querySelectorAll("button");
    const path = `${document.getElementById("actions").dataset.api}/${button.dataset.action}`;
    buttons.forEach((each) => (each.disabled = true));
    try {
      await lw.post(path, bodyOf(form, button));
      form.querySelectorAll("[id]").forEach((field) => drafts.delete(field.id));
      form.reset();
      lw.toast(button.dataset.done);
    } catch (error) {
      lw.toast(error.status === 409 ? `Nothing was changed. ${error.message}` : error.message, "bad");
    }
    await refresh();
    buttons.forEach((each) => (each.disabled = false));
  });

  document.addEventListener("input", ({ target }) => {
    drafts.set(target.id, target.type === "checkbox" ? { checked: target.checked } : { value: target.value });
    showEdits();
  });

  for (const part of document.querySelectorAll("[data-live]")) served.set(part.id, part.outerHTML);
  setInterval(refresh, REFRESH_MS);
})();
