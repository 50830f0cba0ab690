// Two runs' curves over each other, a plot for each name: columns of a table, or progress.

import { make } from "../js/components.js";
import { renewer } from "../js/live.js";
import { draw, label, seriesColour } from "../js/plotting.js";

const rises = (values) => values.length > 1 && values.every((value, i) => !i || value > values[i - 1]);

async function load({ dataset }, signal) {
  if (dataset.curves) return JSON.parse(dataset.curves);
  const read = async (source) => (source ? (await (await fetch(source, { signal })).json()).curves : []);
  return Promise.all(JSON.parse(dataset.sources).map(read));
}

export function mount(element, signal) {
  const grid = element.querySelector(".overlays");
  const plot = renewer(async () => {
    const runs = element.dataset.runs.split(",");
    const sides = (await load(element, signal)).map((curves) => new Map(curves));
    const names = [...new Set(sides.flatMap((side) => [...side.keys()]))];
    // A first column that always rises is taken for the time.
    const isTime = names.length > 1 && sides.every((side) => !side.size || rises(side.get(names[0]) ?? []));
    const time = isTime ? names.shift() : null;
    grid.replaceChildren(...names.map((_, i) => grid.children[i] ?? make("div", { className: "plot" })));
    const traces = (name) =>
      sides.map((side, i) => ({
        x: side.get(time),
        y: side.get(name) ?? [],
        name: `run ${runs[i]}`,
        mode: side.get(name)?.length > 50 ? "lines" : "lines+markers",
        connectgaps: true,
        line: { color: seriesColour(i), width: i ? 1.5 : 2.5 },
      }));
    const layout = (name) => ({
      xaxis: { title: { text: label(time ?? "line"), standoff: 8 } },
      yaxis: { title: { text: label(name) } },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
    });
    await Promise.all(names.map((name, i) => draw(grid.children[i], traces(name), layout(name))));
  });
  for (const type of ["themed", "refreshed"]) document.addEventListener(type, plot, { signal });
  plot();
}
