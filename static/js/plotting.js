// Plotly in the dashboard's colours. The library is fetched when the first plot is drawn.

import { make } from "./components.js";
import { download } from "./figure_files.js";

export { label } from "./figure_files.js";

// Okabe and Ito's palette, which stays distinct under colour blindness, less its black and yellow.
const SERIES = ["#3f7fe0", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8d6fd1", "#8a94a3"];
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};
const latest = new WeakMap(); // the layout that each element was last given
let loading;

function library() {
  const src = new URL("../plotly/plotly.min.js", import.meta.url);
  loading ??= new Promise((onload, onerror) => document.head.append(make("script", { src, onload, onerror })));
  return loading.then(() => window.Plotly);
}

export const seriesColour = (index) => SERIES[index % SERIES.length];

/** A token's colour in the current theme. */
export function colour(token) {
  const probe = document.body.appendChild(make("span"));
  probe.style.color = `var(--${token})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** JSON carries NaN and the infinities as text. In a plot they are gaps. */
export const finite = (values) => values.map((value) => (typeof value === "number" ? value : null));

/** A gap of one value is too small to see, so each gets a cross, at the height of the last finite value. */
export function notFinite(xs, values, name, color) {
  const trace = { x: [], y: [], text: [], name: `${name}: not finite`, mode: "markers", marker: { symbol: "x", size: 9, color } };
  let height = values.find((value) => typeof value === "number") ?? 0;
  values.forEach((value, i) => {
    if (typeof value === "number") height = value;
    if (typeof value !== "string") return;
    trace.x.push(xs?.[i] ?? i);
    trace.y.push(height);
    trace.text.push(value);
  });
  return trace.x.length ? [{ ...trace, hoverinfo: "x+text", meta: { values: trace.text } }] : [];
}

/** What Plotly drops without a word. A trace with `meta.values` holds the crosses of `notFinite`. */
function omissions(traces, layout) {
  const notes = [];
  const curves = traces.filter((trace) => !trace.meta?.values && !trace.z);
  for (const axis of ["x", "y"]) {
    if (layout[`${axis}axis`]?.type !== "log") continue;
    const values = curves.flatMap((trace) => trace[axis] ?? []).filter((value) => typeof value === "number");
    const lost = values.filter((value) => value <= 0).length;
    if (lost) notes.push(`Left out: ${lost.toLocaleString("en")} of ${counted(values.length, "value")}, at or below 0 on the log ${axis} axis.`);
  }
  const unplaced = curves.flatMap(({ x, y }) => y.filter((value, i) => typeof value === "number" && x?.[i] === null));
  if (unplaced.length) notes.push(`Left out: ${counted(unplaced.length, "value")} with no finite x.`);
  if (traces.some((trace) => trace.meta?.values)) notes.push("A cross marks a value that is not finite.");
  return notes;
}

// Grids take their children for plots, so the foot lies within its plot, on padding that is kept as high.
const feet = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    requestAnimationFrame(() => target.parentNode?.style.setProperty("padding-bottom", `${target.offsetHeight}px`));
  }
});

function showFoot(element, about) {
  let foot = element.querySelector(".plot-foot");
  if (!foot) {
    const button = (value, text, title) => make("button", { type: "button", className: "button compact quiet", value, title }, text);
    const buttons = [
      button("svg", "SVG", "Download this figure as SVG, with its data inside"),
      button("png", "PNG", "Download this figure as PNG"),
      button("csv", "Data", "Download this figure's data as CSV"),
    ];
    foot = make("div", { className: "plot-foot" }, make("p", { className: "muted small" }), make("span", {}, ...buttons));
    feet.observe(element.appendChild(foot));
  }
  foot.firstChild.textContent = about.notes.join(" ");
  foot.onclick = ({ target }) => target.value && download(element, target.value, about);
}

/**
 * `about.notes` say what the traces leave out; what the axes leave out is added, unless `about.isComplete`.
 * `about.table()` gives the rows to download, where the traces' own values would not do.
 */
export async function draw(element, traces, layout = {}, about = {}) {
  const Plotly = await library();
  const axis = (own = {}) => ({
    gridcolor: colour("line"),
    linecolor: colour("line-strong"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minexponent: 5,
    ...own,
  });
  const themed = {
    paper_bgcolor: colour("surface"),
    plot_bgcolor: colour("surface"),
    colorway: SERIES,
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("muted") },
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line-strong"), font: { color: colour("text") } },
    modebar: { bgcolor: "transparent", color: colour("muted"), activecolor: colour("text") },
    margin: { t: 28, r: 20, b: 56, l: 56 },
    hovermode: "closest",
    uirevision: "kept", // zoom survives new data
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
  latest.set(element, themed);
  await Plotly.react(element, traces, themed, CONFIG);
  if (latest.get(element) !== themed) return; // a first drawing can end after a later one
  const notes = [...(about.notes ?? []), ...(about.isComplete ? [] : omissions(traces, layout))];
  showFoot(element, { ...about, notes: notes.filter(Boolean) });
}
