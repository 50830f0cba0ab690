// Two runs' curves over each other, a plot for each name: columns of a table, or progress.

import { make } from "../js/components.js";
import { renewer } from "../js/live.js";
import { draw, finite, label, notFinite, seriesColour } from "../js/plotting.js";

const rises = (values) => values.length > 1 && values.every((value, i) => !i || value > values[i - 1]);

async function load({ dataset }, signal) {
  if (dataset.curves) return JSON.parse(dataset.curves).map((curves) => ({ curves }));
  const read = async (source) => (source ? (await fetch(source, { signal })).json() : { curves: [] });
  return Promise.all(JSON.parse(dataset.sources).map(read));
}

export function mount(element, signal) {
  const grid = element.querySelector(".overlays");
  const log = element.querySelector("input[name=log]");
  const plot = renewer(async () => {
    const runs = element.dataset.runs.split(",");
    const found = await load(element, signal);
    if (found.some(({ partial }) => partial)) plot();
    const sides = found.map(({ curves }) => new Map(curves));
    const notes = [element.dataset.note, ...found.flatMap((side, i) => (side.notes ?? []).map((note) => `Run ${runs[i]}: ${note}`))];
    const names = [...new Set(sides.flatMap((side) => [...side.keys()]))];
    // A first column that always rises is taken for the time.
    const isTime = names.length > 1 && sides.every((side) => !side.size || rises(side.get(names[0]) ?? []));
    const time = isTime ? names.shift() : null;
    grid.replaceChildren(...names.map((_, i) => grid.children[i] ?? make("div", { className: "plot" })));
    const rows = element.dataset.rows ? JSON.parse(element.dataset.rows) : undefined;
    const traces = (name) =>
      sides.flatMap((side, i) => {
        const x = side.get(time) ?? rows ?? found[i].lines;
        const values = side.get(name) ?? [];
        const curve = {
          x,
          y: finite(values),
          name: `run ${runs[i]}`,
          mode: values.length > 50 ? "lines" : "lines+markers",
          connectgaps: !rows, // a line of progress need not have every key
          line: { color: seriesColour(i), width: i ? 1.5 : 2.5 },
        };
        return [curve, ...notFinite(x, values, curve.name, seriesColour(i))];
      });
    const layout = (name) => ({
      xaxis: { title: { text: label(time ?? (rows ? "row" : "line")), standoff: 8 } },
      yaxis: { title: { text: label(name) }, type: log.checked ? "log" : "linear" },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      uirevision: `${log.checked}`,
    });
    await Promise.all(names.map((name, i) => draw(grid.children[i], traces(name), layout(name), { notes })));
  });
  for (const type of ["themed", "refreshed"]) document.addEventListener(type, plot, { signal });
  log.addEventListener("change", plot.now);
  plot();
}
