// Draws the Overview's charts from the series that came with the page.
"use strict";

(() => {
  const charts = document.getElementById("charts");
  if (!charts) return;
  const series = JSON.parse(charts.dataset.series);
  const stepMs = charts.dataset.step * 1000;
  const x = series.map((point) => new Date(point.at * 1000));
  const xaxis = { type: "date", nticks: 7, range: [new Date(x[0] - stepMs), new Date(+x.at(-1) + stepMs)] };
  const words = (name) => lw.label(name[0].toUpperCase() + name.slice(1).replaceAll("_", " "));
  const values = (read) => series.map((point) => read(point.metrics) ?? null);
  // With markers, since a lone point between two idle periods has no line.
  const line = (name, read) => ({ name, x, y: values(read), mode: "lines+markers", marker: { size: 5 } });
  const bars = (name, read, color) => ({ name: words(name), x, y: values(read), type: "bar", marker: { color } });
  const percent = { tickformat: ".1~%", hoverformat: ".1%" };
  const OUTCOMES = { answered: 3, waiting: 2, handed_off: 4, degraded: 6, failed: 5 };

  function draw(id, traces, yaxis) {
    const layout = { xaxis, yaxis, barmode: "stack", hovermode: "x unified", showlegend: traces.length > 1 };
    const isFlat = traces.every((trace) => !trace.y.some(Boolean));
    lw.chart(document.getElementById(id), traces, isFlat ? { ...layout, yaxis: { ...yaxis, range: [0, 1] } } : layout);
  }

  function drawAll() {
    const outcomes = Object.entries(OUTCOMES);
    const triggers = Object.keys(series[0].metrics.escalation_rates);
    draw("runs", outcomes.map(([name, n]) => bars(name, (m) => m.outcomes[name] ?? 0, lw.color(`series-${n}`))), {});
    draw("escalations", triggers.map((name) => bars(name, (m) => m.escalation_rates[name])), percent);
    draw("cost", [line("Cost per run", (m) => m.cost_per_run_usd)], { tickprefix: "$", tickformat: ",.4~f" });
    draw("latency", [line("p50", (m) => m.p50_seconds), line("p95", (m) => m.p95_seconds)], { ticksuffix: " s" });
    draw("cache", [line("Cache hits", (m) => m.cache_hit_rate)], { ...percent, range: [0, 1.04] });
    draw("gates", [line("Blocked", (m) => m.gate_block_rate)], percent);
  }

  drawAll();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
})();
