// A plot of a CSV file's numeric columns.

import { draw, label } from "./plotting.js";

export function mount(element, signal) {
  const curves = JSON.parse(element.querySelector("script").textContent);
  const [x, y, log] = element.querySelectorAll("select, input");
  const options = () => curves.map(([name], column) => new Option(name, column));
  x.append(new Option("row", ""), ...options());
  y.append(new Option("all others", ""), ...options());
  x.value = curves.length > 1 ? 0 : "";

  function plot() {
    const [xName, xs] = curves[x.value] ?? ["row"];
    const shown = y.value ? [curves[y.value]] : curves.filter((_, column) => `${column}` !== x.value);
    const mode = shown[0]?.[1].length > 200 ? "lines" : "lines+markers";
    const traces = shown.map(([name, values]) => ({ name: label(name), x: xs, y: values, mode }));
    draw(element.querySelector(".plot"), traces, {
      xaxis: { title: { text: label(xName) } },
      yaxis: { type: log.checked ? "log" : "linear", title: { text: traces.length === 1 ? traces[0].name : "" } },
      uirevision: [x.value, y.value, log.checked].join(),
    });
  }

  element.addEventListener("change", plot);
  document.addEventListener("themed", plot, { signal });
  plot();
}
