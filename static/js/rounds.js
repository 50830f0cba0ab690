// A loop's results by round: a plot for each, in which a click opens that round's run.

import { make } from "./components.js";
import { renewer } from "./live.js";
import { counted, draw, finite, label, notFinite, seriesColour } from "./plotting.js";

const MOST_PLOTS = 12;
const WIDE_RANGE = 100; // the ratio of the largest value to the smallest
const NOT_FINITE = ["NaN", "Infinity", "-Infinity"];

function isWide(values) {
  const numbers = values.filter((value) => typeof value === "number");
  const least = Math.min(...numbers);
  return least > 0 && Math.max(...numbers) / least >= WIDE_RANGE;
}

async function plotOne(element, key, rounds, mayBeLog, note) {
  const x = rounds.map(({ round }) => round);
  const values = rounds.map(({ results }) => results[key] ?? null);
  const isLog = mayBeLog && isWide(values);
  const color = seriesColour(0);
  const line = {
    x,
    y: finite(values),
    customdata: rounds.map(({ run }) => run),
    mode: "lines+markers",
    line: { color, width: 1.5 },
    hovertemplate: "round %{x}, run %{customdata}: %{y}<extra></extra>",
  };
  const gaps = values.map((value) => (typeof value === "string" && !NOT_FINITE.includes(value) ? null : value));
  const without = gaps.filter((value) => value === null).length;
  const notes = [without && `Left out: ${counted(without, "round")} with no number.`, note];
  const layout = {
    xaxis: { title: { text: "round", standoff: 8 }, dtick: Math.ceil(x.length / 10) },
    yaxis: { title: { text: label(key) }, type: isLog ? "log" : "linear", dtick: isLog ? 1 : undefined },
    showlegend: false,
    uirevision: [key, isLog].join(),
  };
  await draw(element, [line, ...notFinite(x, gaps, label(key), color)], layout, { notes });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points: [{ customdata: run }] }) => {
    if (run) location.assign(`../../${run}/`);
  });
}

export function mount(element, signal) {
  const grid = element.querySelector("[data-plots]");
  const log = element.querySelector("input");
  let loop = { keys: [], rounds: [] };

  function plot() {
    const isNumeric = (key) => loop.rounds.some(({ results }) => typeof results[key] === "number");
    const numeric = loop.keys.filter(isNumeric);
    const keys = numeric.slice(0, MOST_PLOTS);
    const note = numeric.length > keys.length && `Only the first ${MOST_PLOTS} of ${numeric.length} results are plotted.`;
    element.hidden = !keys.length;
    grid.replaceChildren(...keys.map((_, i) => grid.children[i] ?? make("div", { className: "plot short" })));
    for (const [i, key] of keys.entries()) plotOne(grid.children[i], key, loop.rounds, log.checked, note);
  }

  const renew = renewer(async () => {
    const reply = await fetch(element.dataset.source, { signal });
    if (reply.ok) loop = await reply.json();
    plot();
  });
  log.onchange = plot;
  document.addEventListener("themed", plot, { signal });
  document.addEventListener("refreshed", renew, { signal });
  renew();
}
