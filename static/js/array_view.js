// One array of a file as a curve, a slice or a map of a mesh; for two runs, each run's and their difference.

import { make } from "./components.js";
import { draw, finite, label, notFinite, seriesColour } from "./plotting.js";

const DIVERGING = [
  [0, "#2166ac"],
  [0.5, "#f7f7f7"],
  [1, "#b2182b"],
];

function range(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values.flat(2)) {
    if (typeof value !== "number") continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

const titled = (text) => ({ title: { text: label(text), standoff: 8 } });
const heading = (text) => ({ title: { text: label(text), font: { size: 13 } }, margin: { t: 36, r: 20, b: 48, l: 56 } });

function curves(view, names) {
  const mode = view.x.length > 50 ? "lines" : "lines+markers";
  const traces = (values, name, line) => [{ x: view.x, y: finite(values), name, mode, line }, ...notFinite(view.x, values, name, line.color)];
  const layout = (title) => ({
    xaxis: titled(view.axes[0]),
    yaxis: titled(title),
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
  });
  const overlay = view.values.flatMap((values, i) => traces(values, names[i], { color: seriesColour(i), width: i ? 1.5 : 2.5 }));
  const plots = [[overlay, layout(view.array)]];
  if (view.difference) plots.push([traces(view.difference, "difference", { color: seriesColour(4) }), layout(`${names[1]} − ${names[0]}`)]);
  return plots;
}

/** Both runs share one scale of colours, and the difference has its zero in the middle of its own. */
function pictures(view, names) {
  const isMap = view.kind === "map";
  const colorbar = { thickness: 10, outlinewidth: 0, exponentformat: "e" };
  const trace = (values, colorscale, [low, high]) => {
    const { x, y } = view;
    if (!isMap) return { type: "heatmap", x, y, z: values.map(finite), zmin: low, zmax: high, colorscale, colorbar };
    const size = Math.max(3, Math.min(14, 260 / Math.sqrt(x.length)));
    const marker = { color: finite(values), cmin: low, cmax: high, colorscale, colorbar, size };
    return { x, y, mode: "markers", marker, text: values.map(String) };
  };
  const [across, up] = isMap ? view.axes : view.axes.toReversed();
  const layout = (title) => ({
    ...heading(title),
    xaxis: { ...titled(across), showgrid: false },
    yaxis: { ...titled(up), showgrid: false, autorange: view.array.startsWith("pixels") ? "reversed" : true },
  });
  const shared = range(view.values);
  const plots = view.values.map((values, i) => [[trace(values, "Viridis", shared)], layout(names[i])]);
  if (view.difference) {
    const reach = Math.max(...range(view.difference).map(Math.abs).filter(Number.isFinite), 0) || 1;
    plots.push([[trace(view.difference, DIVERGING, [-reach, reach])], layout(`${names[1]} − ${names[0]}`)]);
  }
  return plots;
}

function remarks(view) {
  const said = [];
  if (view.thinned) said.push("Thinned to the extremes of each stretch; narrow the part to see every value.");
  if (view.modulus) said.push("Complex values are drawn as their modulus.");
  if (view.kind !== "curve" && view.values.flat(2).some((value) => typeof value !== "number")) {
    said.push("Values that are missing or not finite are left blank.");
  }
  return said;
}

function listing(arrays, count) {
  const row = ({ name, shape, type, value }) =>
    make("tr", {}, make("th", { scope: "row", className: "wrap" }, name), ...[shape.join(" × "), type, value ?? ""].map((text) => make("td", { className: "wrap" }, text)));
  const rows = arrays.map(row);
  if (count > arrays.length) rows.push(make("tr", {}, make("td", { colSpan: 4 }, `and ${count - arrays.length} more`)));
  return rows;
}

export function mount(element, signal) {
  const form = element.querySelector("form");
  const { array: choice, at } = form.elements;
  const grid = element.querySelector(".array-plots");
  const note = element.querySelector("[role=status]");
  const names = element.dataset.runs.split(",").map((run) => `run ${run}`);
  // Where each field differs most, by its name, with the worst first.
  const places = new Map(JSON.parse(element.dataset.places ?? "[]"));
  let view = null;
  let latest = 0;

  async function ask(query) {
    const response = await fetch(`${element.dataset.source}&${new URLSearchParams(query)}`, { signal });
    const reply = await response.json();
    if (!response.ok) throw new Error(reply.detail ?? response.statusText);
    return reply;
  }

  function plot() {
    const plots = view ? (view.kind === "curve" ? curves : pictures)(view, names) : [];
    for (const old of grid.children) window.Plotly?.purge(old);
    grid.replaceChildren(...plots.map(() => make("div", { className: "plot" })));
    return Promise.all(plots.map(([traces, layout], i) => draw(grid.children[i], traces, layout, { notes: remarks(view) })));
  }

  async function show(part) {
    const turn = ++latest;
    note.textContent = "Reading…";
    const query = { array: choice.value, at: part, near: places.get(choice.value) ?? "" };
    const reply = await ask(query).catch((error) => ({ view: null, problem: error.message }));
    if (turn !== latest) return;
    view = reply.view;
    at.value = view?.at ?? part;
    note.textContent = view ? `Shape ${view.shape.join(" × ")}.` : reply.problem;
    await plot();
  }

  async function start() {
    const { arrays, count } = await ask({});
    element.querySelector("tbody")?.replaceChildren(...listing(arrays, count));
    const drawable = arrays.filter((one) => one.drawable).map((one) => one.name);
    choice.append(...drawable.map((name) => new Option(name, name)));
    form.hidden = !drawable.length;
    note.textContent = "";
    if (!drawable.length) return;
    const size = ({ name, shape }) => (/^(points$|cells\/)/.test(name) ? 0 : shape.reduce((a, b) => a * b, 1));
    const [largest] = arrays.filter((one) => one.drawable).sort((a, b) => size(b) - size(a));
    choice.value = [...places.keys()].find((name) => drawable.includes(name)) ?? largest.name;
    await show("");
  }

  choice.addEventListener("change", () => show(""));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    show(at.value);
  });
  document.addEventListener("themed", plot, { signal });
  const begin = () => start().catch((error) => (note.textContent = error.message));
  const folded = element.closest("details:not([open])");
  if (folded) folded.addEventListener("toggle", begin, { once: true });
  else begin();
}
