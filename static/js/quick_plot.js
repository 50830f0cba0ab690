// A plot of a CSV file's numeric columns.

import { counted, draw, finite, label, notFinite } from "./plotting.js";

export function mount(element, signal) {
  const curves = JSON.parse(element.querySelector("script").textContent);
  const thinned = JSON.parse(element.dataset.rows);
  const rows = thinned.length ? thinned : curves[0][1].map((_, row) => row + 1);
  const [x, y, log] = element.querySelectorAll("select, input");
  const options = () => curves.map(([name], column) => new Option(name, column));
  x.append(new Option("row", ""), ...options());
  y.append(new Option("all others", ""), ...options());
  x.value = curves.length > 1 ? 0 : "";

  function plot() {
    const [xName, xs] = curves[x.value] ?? ["row", rows];
    const shown = y.value ? [curves[y.value]] : curves.filter((_, column) => `${column}` !== x.value);
    const mode = shown[0]?.[1].length > 200 ? "lines" : "lines+markers";
    const traces = shown.map(([name, values]) => ({ name: label(name), x: finite(xs), y: finite(values), mode }));
    const crosses = shown.flatMap(([name, values]) => notFinite(finite(xs), values, label(name)));
    const gaps = shown.flatMap(([, values]) => values).filter((value) => value === null).length;
    const notes = [element.dataset.note, gaps && `Left out: ${counted(gaps, "cell")} with no number.`];
    const layout = {
      xaxis: { title: { text: label(xName) } },
      yaxis: { type: log.checked ? "log" : "linear", title: { text: traces.length === 1 ? traces[0].name : "" } },
      uirevision: [x.value, y.value, log.checked].join(),
    };
    draw(element.querySelector(".plot"), [...traces, ...crosses], layout, { notes });
  }

  element.addEventListener("change", plot);
  document.addEventListener("themed", plot, { signal });
  plot();
}
