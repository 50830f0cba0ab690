// A sweep's plot: its choices live in the address, and it fills in as units end.

import { refresh, renewer, setQuery } from "../live.js";
import { draw } from "../plotting.js";
import { Column, FIGURES, mostShown, short } from "./figures.js";

const ROLES = ["x", "y", "colour"];
const NONE = "none";
const COSTS = ["seconds", "peak_memory", "index"];
const GRID_LEVELS = 60;

/** What a first look should show: the first result against the parameter that varies most. */
function suggest({ params, results, columns }, asked) {
  const levels = (key) => new Set(columns[key]).size;
  const [first = "index", second] = [...params].sort((a, b) => levels(b) - levels(a));
  const result = results[0] ?? "seconds";
  const isSample = second && levels(second) > Math.min(GRID_LEVELS, Math.max(2, columns.index.length / 2));
  const plot = Object.hasOwn(FIGURES, asked) ? asked : isSample ? "scatter" : "line";
  if (plot === "heat") return { plot, x: first, y: second ?? "index", colour: result };
  return { plot, x: first, y: result, colour: plot === "parallel" ? result : (second ?? NONE) };
}

export function mount(element, signal) {
  const form = element.querySelector("form");
  const canvas = element.querySelector(".plot");
  const note = element.querySelector("[data-note]");
  let points;

  function choices() {
    const query = new URLSearchParams(location.search);
    const chosen = { ...suggest(points, query.get("plot")), log: query.getAll("log") };
    for (const role of ROLES) {
      const key = query.get(role);
      if (Object.hasOwn(points.columns, key) || (key === NONE && role === "colour")) chosen[role] = key;
    }
    return chosen;
  }

  function showChoices(chosen) {
    const keys = [...new Set([...points.params, ...points.results, ...COSTS, ...Object.keys(points.columns)])];
    form.elements.plot.value = chosen.plot;
    for (const role of ROLES) {
      const select = form.elements[role];
      const offered = role === "colour" ? [NONE, ...keys] : keys;
      const log = form.querySelector(`[name=log][value=${role}]`);
      if (select.length !== offered.length) select.replaceChildren(...offered.map((key) => new Option(short(key), key)));
      select.value = chosen[role];
      log.checked = chosen.log.includes(role);
      select.parentNode.hidden = log.parentNode.hidden = chosen.plot === "parallel" && role !== "colour";
    }
  }

  async function plot() {
    if (!points) return;
    const chosen = choices();
    showChoices(chosen);
    const column = (key, log) => (key in points.columns ? new Column(key, points.columns[key], log) : null);
    const data = {
      ...Object.fromEntries(ROLES.map((role) => [role, column(chosen[role], chosen.log.includes(role))])),
      units: points.columns.index,
      student: points.student,
      params: points.params.map((key) => column(key)),
      results: points.results.map((key) => column(key)).filter(Boolean),
    };
    const shown = Math.min(data.units.length, mostShown(chosen.plot));
    const sample = `A sample of ${shown.toLocaleString()} of ${points.total.toLocaleString()} units`;
    note.textContent = shown < points.total ? sample : "Click a point to open its unit";
    const [traces, layout] = FIGURES[chosen.plot](data);
    await draw(canvas, traces, { ...layout, uirevision: JSON.stringify(chosen) });
    canvas.removeAllListeners("plotly_click");
    canvas.on("plotly_click", ({ points: [{ customdata }] }) => {
      if (Number.isInteger(customdata)) location.assign(`${element.dataset.path}units/${customdata}/`);
    });
  }

  let drawn;
  const renew = renewer(async () => {
    const query = new URLSearchParams(location.search);
    const asked = new URLSearchParams(ROLES.map((role) => ["key", query.get(role) ?? ""]));
    const version = `${document.getElementById("map").dataset.succeeded} ${query}`;
    // A filter that the table has refused leaves the plot as it is.
    if (document.querySelector("[data-refused]") || version === drawn) return;
    asked.set("where", query.get("where") ?? "");
    const response = await fetch(`${element.dataset.path}points/?${asked}`, { signal });
    if (!response.ok) return;
    points = await response.json();
    drawn = version;
    plot();
  });

  form.onchange = ({ target }) => {
    const query = new URLSearchParams(location.search);
    query.delete("log");
    if (target.name === "plot") for (const role of ROLES) query.delete(role);
    if (target.name !== "log") query.set(target.name, target.value);
    setQuery([...query, ...new FormData(form).getAll("log").map((role) => ["log", role])]);
    renew.now();
    refresh.now(); // the table's links carry the plot's choices along
  };
  document.addEventListener("refreshed", renew, { signal });
  document.addEventListener("themed", plot, { signal });
  renew();
}
