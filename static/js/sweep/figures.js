// A sweep's points as each kind of plot. Every point carries its unit's index as `customdata`.

import { estimate, groupBy, intervals } from "../intervals.js";
import { label, seriesColour } from "../plotting.js";

const MOST_SERIES = 8;
const MOST_BINS = 60;
const MOST_LINES = 300;
const MOST_AXES = 10;
const VIRIDIS = ["#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725"];
const SCALE = VIRIDIS.map((colour, i) => [i / (VIRIDIS.length - 1), colour]);

export const short = (key) => key.replace(/^(params|summary)\./, "");
const brief = (value) => (typeof value === "number" ? `${Number(value.toPrecision(6))}` : label(value ?? "–"));
const spellsNumber = (value) => value === null || (value !== "" && Number.isFinite(Number(value)));
const shade = (fraction) => VIRIDIS[1 + Math.round(fraction * (VIRIDIS.length - 2))]; // the first is lost on a dark page
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** For a scale on which each label lies at its own index. */
function ticks(labels) {
  const tickvals = [...labels.keys()].filter((i) => i % Math.ceil(labels.length / 12) === 0);
  return { tickvals, ticktext: tickvals.map((i) => labels[i]) };
}

export class Column {
  constructor(key, written, log = false) {
    this.key = key;
    this.name = label(short(key));
    this.written = written;
    this.numeric = written.every(spellsNumber);
    this.log = log && this.numeric;
    this.values = written.map((value) => (value === null ? null : this.numeric ? Number(value) : label(value)));
    const levels = [...new Set(this.values)].filter((value) => value !== null && (!this.log || value > 0));
    this.levels = this.numeric ? levels.sort((a, b) => a - b) : levels;
  }

  /** Where a value lies on a straight scale, or null if it has no place there. */
  scaled(value) {
    if (value === null || (this.log && value <= 0)) return null;
    return !this.numeric ? this.levels.indexOf(value) : this.log ? Math.log10(value) : value;
  }

  fraction(value) {
    const [low, high, own] = [this.levels[0] ?? null, this.levels.at(-1) ?? null, value].map((v) => this.scaled(v));
    return own === null ? null : high > low ? (own - low) / (high - low) : 0.5;
  }

  get axis() {
    return { title: { text: this.name }, type: !this.numeric ? "category" : this.log ? "log" : "linear" };
  }

  get colourBar() {
    const title = { text: this.log ? `log₁₀ ${this.name}` : this.name };
    return { title, thickness: 12, outlinewidth: 0, exponentformat: "e", ...(this.numeric ? {} : ticks(this.levels)) };
  }
}

function describe({ units, params }, row, shown) {
  const columns = new Map([...params, ...shown].filter(Boolean).map((column) => [column.name, column]));
  const lines = [...columns.values()].map((column) => `${column.name} = ${brief(column.written[row])}`);
  return [`<b>Unit ${units[row]}</b>`, ...lines].join("<br>");
}

function markers(data, rows, extra) {
  const { x, y, colour, units } = data;
  return {
    x: rows.map((row) => x.values[row]),
    y: rows.map((row) => y.values[row]),
    customdata: rows.map((row) => units[row]),
    hovertext: rows.map((row) => describe(data, row, [x, y, colour])),
    hoverinfo: "text",
    mode: "markers",
    marker: { size: units.length > 500 ? 4 : 8 },
    ...extra,
  };
}

/** Through the mean at each x, so that replicates don't make it zigzag. */
function meanLine({ x, y }, rows) {
  const groups = groupBy(rows.filter((row) => y.values[row] !== null), (row) => x.values[row]);
  const xs = x.levels.filter((level) => groups.has(level));
  const ys = y.numeric ? xs.map((level) => mean(groups.get(level).map((row) => y.values[row]))) : [];
  return { x: xs, y: ys, mode: "lines", hoverinfo: "skip", showlegend: false };
}

/** The mean and interval of each point's replicates, where x is the same for all of them. */
function errorBars({ x, y, params, student }, rows, color) {
  const isParam = params.some((column) => column.key === x.key);
  if (student.length <= 2 || !y.numeric || !isParam) return [];
  const replicates = groupBy(rows, (row) => JSON.stringify(params.map((column) => column.values[row])));
  const points = [...replicates.values()].map((own) => ({
    x: x.values[own[0]],
    estimate: estimate(own.map((row) => y.values[row]), student),
  }));
  return [intervals(points, color)];
}

function series(data, joined) {
  const { x, y, colour, units } = data;
  const all = [...units.keys()];
  const layout = { xaxis: x.axis, yaxis: y.axis, showlegend: Boolean(colour), legend: { title: { text: colour?.name } } };
  const groups = groupBy(all, (row) => colour?.values[row] ?? null);
  if (colour && colour.levels.length > MOST_SERIES) {
    const trace = markers(data, all);
    const color = colour.values.map((value) => colour.scaled(value));
    Object.assign(trace.marker, { color, colorscale: SCALE, colorbar: colour.colourBar });
    const lineOf = (level) => ({ ...meanLine(data, groups.get(level)), line: { color: shade(colour.fraction(level)) } });
    const isGrid = colour.levels.length <= Math.min(MOST_BINS, units.length / 2);
    const lines = !joined ? [] : isGrid ? colour.levels.map(lineOf) : [meanLine(data, all)];
    return [[...lines, ...errorBars(data, all, seriesColour(0)), trace], { ...layout, showlegend: false }];
  }
  const levels = [...(colour?.levels ?? []), ...groups.keys()];
  const traces = [...new Set(levels)].flatMap((level, i) => {
    const rows = groups.get(level);
    const color = seriesColour(i);
    const trace = markers(data, rows, { name: colour ? brief(colour.written[rows[0]]) : "", legendgroup: `${i}` });
    trace.marker.color = color;
    const bars = errorBars(data, rows, color);
    if (bars.length) trace.marker.opacity = 0.45;
    const lines = joined ? [{ ...meanLine(data, rows), line: { color } }] : [];
    return [...lines, ...bars, trace].map((each) => ({ ...each, legendgroup: `${i}` }));
  });
  return [traces, layout];
}

/** A grid's own values as cells; a sample's, gathered in even bins. */
function bins(column) {
  if (!column.numeric || column.levels.length <= MOST_BINS) {
    const places = new Map(column.levels.map((level, i) => [level, i]));
    const labels = column.levels.map((level) => (column.numeric ? brief(level) : level));
    return { labels, of: (value) => places.get(value) };
  }
  const count = 20;
  const [low, high] = [column.levels[0], column.levels.at(-1)].map((value) => column.scaled(value));
  const middles = Array.from({ length: count }, (_, i) => low + ((i + 0.5) * (high - low)) / count);
  const labels = middles.map((middle) => brief(Number((column.log ? 10 ** middle : middle).toPrecision(4))));
  return { labels, of: (value) => Math.min(count - 1, Math.floor((column.fraction(value) ?? NaN) * count)) };
}

function heat(data) {
  const { x, y, units } = data;
  const colour = data.colour ?? y;
  const [across, up] = [bins(x), bins(y)];
  const known = [...units.keys()].filter((row) => colour.scaled(colour.values[row]) !== null);
  const cells = groupBy(known, (row) => `${across.of(x.values[row])},${up.of(y.values[row])}`);
  const grid = (of) => up.labels.map((_, j) => across.labels.map((_, i) => (cells.has(`${i},${j}`) ? of(cells.get(`${i},${j}`)) : null)));
  const others = (rows) => (rows.length > 1 ? `<br><i>The cell is the mean of ${rows.length} units</i>` : "");
  const trace = {
    type: "heatmap",
    z: grid((rows) => mean(rows.map((row) => colour.scaled(colour.values[row])))),
    customdata: grid((rows) => units[rows[0]]),
    hovertext: grid((rows) => describe(data, rows[0], [colour]) + others(rows)),
    hoverinfo: "text",
    hoverongaps: false,
    colorscale: SCALE,
    colorbar: colour.colourBar,
    xgap: 1,
    ygap: 1,
  };
  const axis = (column, { labels }) => ({ title: { text: column.name }, showgrid: false, ...ticks(labels) });
  return [[trace], { xaxis: axis(x, across), yaxis: axis(y, up) }];
}

// Drawn with plain lines: Plotly's own parallel coordinates need `eval`, and tell nothing of a click.
function parallel(data) {
  const { params, results, units } = data;
  const colour = data.colour ?? data.y;
  const others = [...params, ...results].filter((column) => column.name !== colour.name);
  const axes = [...others.slice(0, MOST_AXES - 1), colour];
  const rows = [...units.keys()].sort((a, b) => ((a * 40503) % 65537) - ((b * 40503) % 65537)).slice(0, MOST_LINES);
  const traces = rows.map((row) => {
    return {
      y: axes.map((column) => column.fraction(column.values[row])),
      customdata: axes.map(() => units[row]),
      hovertext: describe(data, row, axes),
      hoverinfo: "text",
      mode: "lines+markers",
      marker: { size: 4 },
      opacity: 0.75,
      line: { width: 1.5, color: shade(colour.fraction(colour.values[row]) ?? 0) },
    };
  });
  const annotations = axes.flatMap((column, x) =>
    [column.levels[0], column.levels.at(-1)].map((level, y) => {
      const text = column.numeric ? brief(level) : (level ?? "");
      return { x, y, text, showarrow: false, yshift: y ? 14 : -14 };
    }),
  );
  const xaxis = { tickvals: [...axes.keys()], ticktext: axes.map(({ name }) => name), range: [-0.25, axes.length - 0.75] };
  return [traces, { xaxis, yaxis: { visible: false, range: [-0.1, 1.1] }, annotations, showlegend: false }];
}

export const FIGURES = { line: (data) => series(data, true), scatter: (data) => series(data, false), heat, parallel };
export const mostShown = (kind) => (kind === "parallel" ? MOST_LINES : Infinity);
