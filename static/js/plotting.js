// Plotly in the dashboard's colours. The library is fetched when the first plot is drawn.

import { make } from "./components.js";

// Okabe and Ito's palette, which stays distinct under colour blindness, less its black and yellow.
const SERIES = ["#3f7fe0", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8d6fd1", "#8a94a3"];
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};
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

/** Plotly reads tags and templates in its labels; this keeps a user's words as they are. */
export const label = (text) => String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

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
  return trace.x.length ? [{ ...trace, hoverinfo: "x+text" }] : [];
}

export async function draw(element, traces, layout = {}) {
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
  return Plotly.react(element, traces, themed, CONFIG);
}
