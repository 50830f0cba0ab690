// One result of a sweep in both runs, and beside it their difference, against a swept parameter.

import { estimate, groupBy, intervals } from "../js/intervals.js";
import { setQuery } from "../js/live.js";
import { counted, draw, label, seriesColour } from "../js/plotting.js";

function choose(select, columns) {
  const wanted = new URLSearchParams(location.search).get(select.name);
  const chosen = columns.find(([name]) => name === wanted) ?? columns[0];
  select.replaceChildren(...columns.map(([name]) => new Option(name, name, false, name === chosen[0])));
  return chosen;
}

export function mount(element, signal) {
  const [ySelect, xSelect] = element.querySelectorAll("select");
  const [both, apart] = element.querySelectorAll(".plot");

  function plot() {
    const { params, results, points, student, note } = JSON.parse(element.dataset.points);
    const runs = element.dataset.runs.split(",");
    const [across, xs] = choose(xSelect, params);
    const [key, before, after] = choose(ySelect, results);
    const x = xs.map((value) => (typeof value === "string" ? label(value) : value));
    const trace = (y, name, color, symbol, size) => ({
      x,
      y,
      name,
      mode: "markers",
      text: points.map(label),
      hovertemplate: "%{text}<br>%{y}",
      marker: { color, symbol, size, line: { width: symbol.endsWith("open") ? 2 : 0 } },
    });
    const layout = (title) => ({
      xaxis: { title: { text: label(across), standoff: 8 } },
      yaxis: { title: { text: label(title) } },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      uirevision: [across, key].join(),
    });
    const change = after.map((value, i) => (value === null || before[i] === null ? null : value - before[i]));
    const traces = [
      trace(before, `run ${runs[0]}`, seriesColour(0), "circle-open", 11),
      trace(after, `run ${runs[1]}`, seriesColour(1), "circle", 7),
    ];
    const swept = params.filter(([name]) => name !== "replicate");
    const replicates = [...groupBy(x.keys(), (i) => JSON.stringify(swept.map(([, values]) => values[i]))).values()];
    const errorBars = (y, colour) => {
      if (student.length <= 2 || across === "replicate") return [];
      const each = replicates.map((own) => ({ x: x[own[0]], estimate: estimate(own.map((i) => y[i]), student) }));
      return [intervals(each, seriesColour(colour))];
    };
    const about = (values, lack) => {
      const count = values.filter((value) => value === null).length;
      return { notes: [note, count && `Left out: ${counted(count, "unit")} with no finite ${key}${lack}.`] };
    };
    draw(both, [...traces, ...errorBars(before, 0), ...errorBars(after, 1)], layout(key), about([...before, ...after], ""));
    const changes = { ...trace(change, "change", seriesColour(2), "diamond", 8), showlegend: false };
    draw(apart, [changes, ...errorBars(change, 2)], layout(`run ${runs[1]} − run ${runs[0]}`), about(change, " in one run or both"));
  }

  element.addEventListener("change", ({ target }) => {
    const query = new URLSearchParams(location.search);
    query.set(target.name, target.value);
    setQuery(query);
    plot();
  });
  for (const type of ["themed", "refreshed"]) document.addEventListener(type, plot, { signal });
  plot();
}
