// What every page shares, as `lw`: addresses, requests, notices and charts.
"use strict";

const lw = (() => {
  const url = (path) => document.body.dataset.root + path;

  // Resolves to the reply's JSON, or rejects with the server's explanation and its `status`.
  async function request(path, options) {
    const response = await fetch(url(path), options).catch(() => {
      throw new Error("The console cannot be reached. Is it still running?");
    });
    const reply = await response
      .text()
      .then((text) => JSON.parse(text.replace(/[\u202d\u202e]/g, "\ufffd"))) // they would draw "001" as 100
      .catch(() => null);
    if (response.ok && reply !== null) return reply;
    const message = reply?.detail ?? `The console answered ${response.status}. Reload the page.`;
    throw Object.assign(new Error(message), { status: response.status });
  }
  const get = (path) => request(path);
  const post = (path, body = {}) =>
    request(path, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Longwatch-CSRF": "1" },
      body: JSON.stringify(body),
    });

  let toastTimer;
  function toast(message, tone = "") {
    const box = document.getElementById("toast");
    Object.assign(box, { textContent: message, className: `toast ${tone}`, hidden: false });
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => (box.hidden = true), tone === "bad" ? 12000 : 4000);
  }

  const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

  // Plotly reads tags in labels and %{...} in templates, so a user's text goes through this first.
  const label = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

  let plotly;
  async function chart(element, traces, layout = {}) {
    plotly ??= new Promise((onload, onerror) =>
      document.head.append(
        Object.assign(document.createElement("script"), { src: url("/static/plotly.min.js"), onload, onerror }),
      ),
    );
    await plotly;
    const axis = { gridcolor: color("line"), linecolor: color("line"), zeroline: false, automargin: true };
    const themed = {
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: color("muted") },
      colorway: [1, 2, 3, 4, 5, 6].map((n) => color(`series-${n}`)),
      margin: { t: 8, r: 12, b: 28, l: 44 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      hoverlabel: { bgcolor: color("card"), bordercolor: color("line"), font: { color: color("text") } },
      ...layout,
      xaxis: { ...axis, showgrid: false, fixedrange: true, ...layout.xaxis },
      yaxis: { ...axis, rangemode: "tozero", fixedrange: true, ...layout.yaxis },
    };
    return Plotly.react(element, traces, themed, { displayModeBar: false, responsive: true });
  }

  function localTimes(within = document) {
    const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
    for (const element of within.querySelectorAll("time[datetime]")) {
      const moment = new Date(element.dateTime);
      const seconds = (moment - Date.now()) / 1000;
      const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
      element.title = moment.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
      if (!("relative" in element.dataset)) {
        element.textContent = moment.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
      } else if (unit) {
        element.textContent = new Intl.RelativeTimeFormat("en").format(Math.round(seconds / size), unit);
      } else {
        element.textContent = seconds > 5 ? "in under a minute" : "just now";
      }
    }
  }

  // The token has become a cookie, so keep it out of the history and out of copied links.
  const address = new URL(location);
  if (address.searchParams.has("token")) {
    address.searchParams.delete("token");
    history.replaceState(null, "", address);
  }

  const askName = document.getElementById("ask-name");
  askName?.addEventListener("submit", (event) => {
    event.preventDefault();
    const name = encodeURIComponent(askName.querySelector("input").value.trim());
    document.cookie = `${askName.dataset.cookie}=${name}; path=/; max-age=31536000; samesite=lax`;
    location.reload();
  });
  document.getElementById("who")?.addEventListener("click", () => {
    askName.hidden = false;
    askName.querySelector("input").select();
  });
  document.addEventListener("change", ({ target }) => target.matches("[data-submit]") && target.form.submit());
  localTimes();
  setInterval(localTimes, 30000);

  return { url, get, post, toast, color, label, chart, localTimes };
})();
