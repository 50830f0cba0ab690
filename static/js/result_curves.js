// The curves of a task's `results`: one unit's, or two runs' over each other.

import { make } from "./components.js";
import { renewer } from "./live.js";
import { colour, counted, draw, label, seriesColour } from "./plotting.js";

function layout(curve, isLog) {
  const skipped = {
    type: "rect",
    layer: "below",
    x0: curve.x[0],
    x1: curve.skipped_until,
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: colour("line"),
    opacity: 0.5,
    line: { width: 0 },
  };
  return {
    xaxis: { title: { text: label(curve.against || "value number"), standoff: 8 } },
    yaxis: { title: { text: label(curve.name) }, type: isLog ? "log" : "linear" },
    shapes: curve.skipped_until === null ? [] : [skipped],
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    uirevision: [curve.name, isLog].join(),
  };
}

function notes(curves, { name, skipped_until: skippedUntil }) {
  const own = curves.filter((curve) => curve.name === name);
  const isThinned = own.some((curve) => curve.sampled);
  const gaps = own.flatMap((curve) => curve.y).filter((value) => value === null).length;
  return [
    isThinned && "Thinned to the extremes of each stretch.",
    skippedUntil !== null && "Shaded values are skipped.",
    gaps && `Left out as not finite: ${isThinned ? "at least " : ""}${counted(gaps, "value")}.`,
  ];
}

export function mount(element, signal) {
  const grid = element.querySelector("[data-plots]");
  const log = element.querySelector("input");
  const runs = element.dataset.runs?.split(",") ?? [];
  let sides = [];

  function plot() {
    const shown = [...new Map(sides.flat().map((curve) => [curve.name, curve])).values()];
    element.hidden = !shown.length;
    grid.replaceChildren(...shown.map((_, i) => grid.children[i] ?? make("div", { className: "plot short" })));
    for (const [i, curve] of shown.entries()) {
      const traces = sides.map((side, run) => {
        const { x = [], y = [] } = side.find(({ name }) => name === curve.name) ?? {};
        const mode = y.length > 50 ? "lines" : "lines+markers";
        return { x, y, mode, name: runs.length ? `run ${runs[run]}` : "", line: { color: seriesColour(run), width: 1.5 } };
      });
      draw(grid.children[i], traces, layout(curve, log.checked), { notes: notes(sides.flat(), curve) });
    }
  }

  const renew = renewer(async () => {
    const read = async (source) => (source ? (await (await fetch(source, { signal })).json()).curves : []);
    sides = await Promise.all(JSON.parse(element.dataset.sources).map(read));
    plot();
  });
  log.onchange = plot;
  document.addEventListener("themed", plot, { signal });
  for (const type of ["progressed", "refreshed"]) document.addEventListener(type, renew, { signal });
  renew();
}
