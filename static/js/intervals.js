// Means of replicates with their 95% intervals. `student[n]`, from the server, turns a standard deviation into one.

/** Null where there are no values. One value has no margin. */
export function estimate(values, student) {
  const known = values.filter((value) => value !== null);
  if (!known.length) return null;
  const mean = known.reduce((sum, value) => sum + value, 0) / known.length;
  const squares = known.reduce((sum, value) => sum + (value - mean) ** 2, 0);
  const factor = student[known.length] ?? null;
  const margin = factor === null ? null : factor * Math.sqrt(squares / (known.length - 1));
  return { n: known.length, mean, margin };
}

/** A trace of error bars, from `{x, estimate}` for each point. */
export function intervals(points, color) {
  const known = points.filter((point) => point.estimate !== null && point.estimate.margin !== null);
  const describe = ({ n, mean, margin }) => `${mean.toPrecision(6)} ± ${margin.toPrecision(2)} (95%, n = ${n})`;
  return {
    x: known.map((point) => point.x),
    y: known.map((point) => point.estimate.mean),
    error_y: { type: "data", array: known.map((point) => point.estimate.margin), color, thickness: 2, width: 9 },
    name: "mean of the replicates",
    hovertext: known.map((point) => describe(point.estimate)),
    hoverinfo: "text",
    mode: "markers",
    marker: { color, symbol: "line-ew-open", size: 12, line: { width: 2 } },
    showlegend: false,
  };
}

export function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) groups.get(keyOf(row))?.push(row) ?? groups.set(keyOf(row), [row]);
  return groups;
}
