// A sweep's plot: its choices live in the address, and it fills in as units end.

import { refresh, renewer, setQuery } from "../live.js";
import { counted, draw } from "../plotting.js";
import { Column } from "./column.js";
import { FIGURES } from "./figures.js";

const ROLES = ["x", "y", "colour"];
const NONE = "none";
const COSTS = ["seconds", "peak_memory", "index"];
const GRID_LEVELS = 60;

/** What a first look should show: the first result against the parameter that varies most. */
function suggest({ params, results, levels, succeeded }, asked) {
  const [first = "index", second] = [...params].sort((a, b) => levels[b] - levels[a]);
  const result = results[0] ?? "seconds";
  const isSample = second && levels[second] > Math.min(GRID_LEVELS, Math.max(2, succeeded / 2));
  const plot = Object.hasOwn(FIGURES, asked) ? asked : isSample ? "scatter" : "line";
  if (plot === "heat") return { plot, x: first, y: second ?? "index", colour: result };
  return { plot, x: first, y: result, colour: plot === "parallel" ? result : (second ?? NONE) };
}

/** Which of the task's units the server has left out. */
function coverage({ units, succeeded, total, columns, beyond_sample: extremes }, kind) {
  const notes = [];
  if (units > succeeded) notes.push(`Left out: ${counted(units - succeeded, "unit")} without success so far.`);
  if (succeeded > total) notes.push(`Left out by the filter: ${counted(succeeded - total, "unit")}.`);
  const sampled = columns.index.length - extremes.length;
  const sample = `A sample of ${sampled.toLocaleString("en")} of ${counted(total, "unit")}`;
  if (sampled < total) notes.push(kind === "heat" ? `${sample}.` : `${sample}, and each result's extremes. Means are the sample's.`);
  return notes;
}

/** A cell of several units leads to their rows in the table. */
function open(path, target) {
  if (Number.isInteger(target)) return location.assign(`${path}units/${target}/`);
  if (typeof target !== "string") return;
  const query = new URLSearchParams(location.search);
  query.set("where", `${query.get("where") ?? ""} ${target}`.trim());
  query.set("state", "succeeded");
  query.delete("page");
  location.assign(`?${query}#units`);
}

export function mount(element, signal) {
  const form = element.querySelector("form");
  const canvas = element.querySelector(".plot");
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
      if (select.length !== offered.length) select.replaceChildren(...offered.map((key) => new Option(points.labels[key] ?? key, key)));
      select.value = chosen[role];
      log.checked = chosen.log.includes(role);
      select.parentNode.hidden = log.parentNode.hidden = chosen.plot === "parallel" && role !== "colour";
    }
  }

  async function plot() {
    if (!points) return;
    const chosen = choices();
    showChoices(chosen);
    const column = (key, log) => (key in points.columns ? new Column(key, points.labels[key], points.columns[key], log) : null);
    const beyondSample = new Set(points.beyond_sample);
    const data = {
      ...Object.fromEntries(ROLES.map((role) => [role, column(chosen[role], chosen.log.includes(role))])),
      units: points.columns.index,
      isSampled: (row) => !beyondSample.has(points.columns.index[row]),
      keyCount: points.params.length + points.results.length,
      student: points.student,
      params: points.params.map((key) => column(key)),
      results: points.results.map((key) => column(key)).filter(Boolean),
    };
    const [traces, layout, { notes: own, table }] = FIGURES[chosen.plot](data);
    const asWords = ROLES.map((role) => data[role]).filter((shown) => shown?.lookalikes);
    const notes = [
      ...coverage(points, chosen.plot),
      ...own,
      ...asWords.map(({ title, lookalikes }) => `${title} is drawn as words, to keep ${lookalikes.join(" and ")} apart.`),
    ];
    await draw(canvas, traces, { ...layout, uirevision: JSON.stringify(chosen) }, { notes, table, isComplete: true });
    canvas.removeAllListeners("plotly_click");
    canvas.on("plotly_click", ({ points: [{ customdata }] }) => open(element.dataset.path, customdata));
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
