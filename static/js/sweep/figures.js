// A sweep's points as each kind of plot: its traces, its layout, and `about` for `draw`.
// A point's `customdata` is its unit's index, or for a cell of several units the filter that finds them.

import { estimate, groupBy, intervals } from "../intervals.js";
import { counted, label, seriesColour } from "../plotting.js";
import { ticks } from "./column.js";

const MOST_SERIES = 8;
const MOST_BINS = 60;
const BINS = 20;
const MOST_LINES = 300;
const MOST_AXES = 10;
const VIRIDIS = ["#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725"];
const SCALE = VIRIDIS.map((colour, i) => [i / (VIRIDIS.length - 1), colour]);

const brief = (value) => (typeof value === "number" ? `${Number(value.toPrecision(6))}` : label(value ?? "–"));
const shade = (fraction) => VIRIDIS[1 + Math.round(fraction * (VIRIDIS.length - 2))]; // the first is lost on a dark page
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

const distinct = (columns) => [...new Map(columns.filter(Boolean).map((column) => [column.key, column])).values()];

/** The units that have no place on these columns' scales, each under its first reason. */
function unplaced(rows, columns, fate = "Left out") {
  const notes = [];
  let left = rows;
  for (const column of columns) {
    const missing = left.filter((row) => column.values[row] === null).length;
    const low = left.filter((row) => !column.places(row)).length - missing;
    if (missing) notes.push(`${fate}: ${counted(missing, "unit")} with no finite ${column.title}.`);
    if (low) notes.push(`${fate}: ${counted(low, "unit")} with ${column.title} at or below 0, on a log scale.`);
    left = left.filter((row) => column.places(row));
  }
  return notes;
}

function unitTable({ units, params }, rows, shown) {
  const columns = distinct([...params, ...shown]).filter(({ key }) => key !== "index");
  const values = rows.map((row) => [units[row], ...columns.map((column) => column.written[row])]);
  return [["unit", ...columns.map(({ name }) => name)], ...values];
}

function describe({ units, params }, row, shown) {
  const lines = distinct([...params, ...shown]).map((column) => `${column.name} = ${brief(column.written[row])}`);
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
function meanLine({ x, y, isSampled }, rows) {
  const groups = groupBy(rows.filter((row) => isSampled(row) && y.values[row] !== null), (row) => x.values[row]);
  const xs = x.levels.filter((level) => groups.has(level));
  const ys = y.numeric ? xs.map((level) => mean(groups.get(level).map((row) => y.values[row]))) : [];
  return { x: xs, y: ys, mode: "lines", hoverinfo: "skip", showlegend: false };
}

/** The mean and interval of each point's replicates, where x is the same for all of them. */
function errorBars({ x, y, params, student, isSampled }, rows, color) {
  const isParam = params.some((column) => column.key === x.key);
  if (student.length <= 2 || !y.numeric || !isParam) return [];
  const replicates = groupBy(rows.filter(isSampled), (row) => JSON.stringify(params.map((column) => column.values[row])));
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
  const about = { notes: unplaced(all, [x, y]), table: () => unitTable(data, all, [x, y, colour]) };
  if (joined && x.levels.length * groups.size < all.length) about.notes.push("Lines join the means at each x.");
  if (colour && colour.levels.length > MOST_SERIES) {
    const placed = all.filter((row) => x.places(row) && y.places(row));
    about.notes.push(...unplaced(placed, [colour], "Without a colour"));
    const trace = markers(data, all);
    const color = colour.values.map((value) => colour.scaled(value));
    Object.assign(trace.marker, { color, colorscale: SCALE, colorbar: colour.colourBar });
    const lineOf = (level) => ({ ...meanLine(data, groups.get(level)), line: { color: shade(colour.fraction(level)) } });
    const isGrid = colour.levels.length <= Math.min(MOST_BINS, units.length / 2);
    const lines = !joined ? [] : isGrid ? colour.levels.map(lineOf) : [meanLine(data, all)];
    return [[...lines, ...errorBars(data, all, seriesColour(0)), trace], { ...layout, showlegend: false }, about];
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
  return [traces, layout, about];
}

/** A grid's own values as cells; a sample's, gathered in even bins. `filter` finds the units of some rows' bin. */
function bins(column) {
  const key = `"${column.key}"`;
  if (!column.numeric || column.levels.length <= MOST_BINS) {
    const places = new Map(column.levels.map((level, i) => [level, i]));
    const labels = column.levels.map((level) => (column.numeric ? brief(level) : level));
    const filter = ([row]) => (column.numeric ? `${key}=${column.values[row]}` : `${key}="${column.written[row]}"`);
    return { labels, centres: column.levels, of: (row) => places.get(column.values[row]), filter };
  }
  const [low, high] = [column.levels[0], column.levels.at(-1)].map((value) => column.scaled(value));
  const middles = Array.from({ length: BINS }, (_, i) => low + ((i + 0.5) * (high - low)) / BINS);
  const centres = middles.map((middle) => (column.log ? 10 ** middle : middle));
  const filter = (rows) => {
    const values = rows.map((row) => column.values[row]);
    return `${key}>=${Math.min(...values)} ${key}<=${Math.max(...values)}`;
  };
  return {
    labels: centres.map((centre) => brief(Number(centre.toPrecision(4)))),
    centres,
    of: (row) => Math.min(BINS - 1, Math.floor(column.fraction(column.values[row]) * BINS)),
    filter,
    note: `${column.title} is gathered in ${BINS} bins.`,
  };
}

/** Null where a cell's words differ, since those have no mean. */
function cellValue(colour, rows) {
  const values = rows.map((row) => colour.values[row]);
  if (colour.numeric) return mean(values);
  return new Set(values).size === 1 ? values[0] : null;
}

function heat(data) {
  const { x, y, units, isSampled } = data;
  const colour = data.colour ?? y;
  const [across, up] = [bins(x), bins(y)];
  const all = [...units.keys()].filter(isSampled);
  const placed = all.filter((row) => x.places(row) && y.places(row));
  const known = placed.filter((row) => colour.values[row] !== null);
  const cells = groupBy(known, (row) => `${across.of(row)},${up.of(row)}`);
  const grid = (of) => up.labels.map((_, j) => across.labels.map((_, i) => (cells.has(`${i},${j}`) ? of(cells.get(`${i},${j}`)) : null)));
  const describeCell = (rows) => {
    if (rows.length === 1) return describe(data, rows[0], [colour]);
    const value = cellValue(colour, rows);
    return [
      `<b>${counted(rows.length, "unit")}</b>`,
      `${x.name} ${across.note ? "≈" : "="} ${across.labels[across.of(rows[0])]}`,
      `${y.name} ${up.note ? "≈" : "="} ${up.labels[up.of(rows[0])]}`,
      colour.numeric ? `mean ${colour.name} = ${brief(value)}` : `${colour.name} = ${value}`,
    ].join("<br>");
  };
  const trace = {
    type: "heatmap",
    z: grid((rows) => colour.scaled(cellValue(colour, rows))),
    customdata: grid((rows) => (rows.length === 1 ? units[rows[0]] : `${across.filter(rows)} ${up.filter(rows)}`)),
    hovertext: grid(describeCell),
    hoverinfo: "text",
    hoverongaps: false,
    colorscale: SCALE,
    colorbar: colour.colourBar,
    xgap: 1,
    ygap: 1,
  };
  const filled = [...cells.values()];
  const notes = [across.note, up.note, ...unplaced(all, [x, y])];
  if (known.length < placed.length) notes.push(`Left out: ${counted(placed.length - known.length, "unit")} with no finite ${colour.title}.`);
  if (colour.numeric && filled.length < known.length) notes.push("A cell is the arithmetic mean of its units.");
  const blank = filled.filter((rows) => colour.scaled(cellValue(colour, rows)) === null).length;
  const why = colour.numeric ? "at or below 0, on a log scale" : `whose units differ in ${colour.title}`;
  if (blank) notes.push(`Left blank: ${counted(blank, "cell")} ${why}.`);
  const table = () => [
    [x.name, y.name, colour.numeric ? `mean ${colour.name}` : colour.name, "units"],
    ...filled.map((rows) => [across.centres[across.of(rows[0])], up.centres[up.of(rows[0])], cellValue(colour, rows), rows.length]),
  ];
  const axis = (column, { labels }) => ({ title: { text: column.name }, showgrid: false, ...ticks(labels) });
  return [[trace], { xaxis: axis(x, across), yaxis: axis(y, up) }, { notes, table }];
}

// Drawn with plain lines: Plotly's own parallel coordinates need `eval`, and tell nothing of a click.
function parallel(data) {
  const { params, results, units } = data;
  const colour = data.colour ?? data.y;
  const others = [...params, ...results].filter((column) => column.key !== colour.key);
  const axes = [...others.slice(0, MOST_AXES - 1), colour];
  const scattered = [...units.keys()].sort((a, b) => ((a * 40503) % 65537) - ((b * 40503) % 65537));
  const extremes = axes.flatMap(({ levels, values }) => [levels[0], levels.at(-1)].map((level) => values.indexOf(level)));
  const rows = [...new Set([...extremes.filter((row) => row >= 0), ...scattered])].slice(0, MOST_LINES);
  const notes = unplaced(rows, axes, "With a gap");
  if (rows.length < units.length) notes.push(`Only ${counted(rows.length, "unit")} have lines, with each axis's extremes among them.`);
  const lacking = data.keyCount - axes.filter(({ key }) => key.includes(".")).length;
  if (lacking > 0) notes.push(`Without an axis: ${counted(lacking, "more column")}.`);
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
  const layout = { xaxis, yaxis: { visible: false, range: [-0.1, 1.1] }, annotations, showlegend: false };
  return [traces, layout, { notes, table: () => unitTable(data, rows, axes) }];
}

export const FIGURES = { line: (data) => series(data, true), scatter: (data) => series(data, false), heat, parallel };
