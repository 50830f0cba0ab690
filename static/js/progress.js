// A unit's $SIMWEB_PROGRESS as curves that grow while it runs.

import { make } from "./components.js";
import { renewer } from "./live.js";
import { draw, finite, label, notFinite } from "./plotting.js";

const rises = (values) => values.length > 1 && values.every((value, i) => !i || value > values[i - 1]);

export function mount(element, signal) {
  const [x, log] = element.querySelectorAll("select, input");
  const grid = element.querySelector(".curves");
  let curves = [];
  let lines = [];
  let notes = [];
  let chosen = null; // until the viewer chooses, a first key that always rises is taken for the time

  function plot() {
    const guess = curves.length > 1 && rises(curves[0][1]) ? curves[0][0] : "";
    const against = chosen ?? guess;
    if (x.length !== curves.length + 1) {
      x.replaceChildren(new Option("line", ""), ...curves.map(([name]) => new Option(name, name)));
    }
    x.value = against;
    const xs = finite(curves.find(([name]) => name === against)?.[1] ?? lines);
    const shown = curves.filter(([name]) => name !== against);
    while (grid.childElementCount > shown.length) grid.lastChild.remove();
    while (grid.childElementCount < shown.length) grid.append(make("div", { className: "plot short" }));
    for (const [i, [name, values]] of shown.entries()) {
      const curve = { x: xs, y: finite(values), connectgaps: true, mode: values.length > 50 ? "lines" : "lines+markers" };
      const layout = {
        xaxis: { title: { text: label(against || "line") } },
        yaxis: { title: { text: label(name) }, type: log.checked ? "log" : "linear" },
        showlegend: false,
        uirevision: [against, name, log.checked].join(),
      };
      draw(grid.children[i], [curve, ...notFinite(xs, values, label(name))], layout, { notes });
    }
  }

  const renew = renewer(async () => {
    const found = await (await fetch(element.dataset.source, { signal })).json();
    ({ curves, lines, notes } = found);
    if (found.partial) renew();
    element.querySelector(".card-head").hidden = !curves.length;
    element.querySelector(".empty").hidden = curves.length > 0;
    plot();
  });
  x.onchange = () => (chosen = x.value);
  element.addEventListener("change", plot);
  document.addEventListener("themed", plot, { signal });
  for (const type of ["progressed", "refreshed"]) document.addEventListener(type, renew, { signal });
  renew();
}
