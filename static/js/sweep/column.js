// One parameter or result of a sweep, as a plot's axis or colour.

import { label } from "../plotting.js";

const DECIMAL = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;
const VERSION = /^\d+\.\d+$/;

const spellsNumber = (value) => value === null || (DECIMAL.test(value) && Number.isFinite(Number(value)));

/** Two values such as 1.1 and 1.10, which a scale of numbers would merge. */
function lookalikes(written) {
  const spellings = new Map();
  for (const text of written) {
    if (typeof text !== "string" || !VERSION.test(text)) continue;
    const earlier = spellings.get(Number(text)) ?? text;
    if (earlier !== text) return [earlier, text];
    spellings.set(Number(text), text);
  }
  return null;
}

/** For a scale on which each label lies at its own index. */
export function ticks(labels) {
  const tickvals = [...labels.keys()].filter((i) => i % Math.ceil(labels.length / 12) === 0);
  return { tickvals, ticktext: tickvals.map((i) => labels[i]) };
}

export class Column {
  constructor(key, title, written, log = false) {
    this.key = key;
    this.title = title;
    this.name = label(title);
    this.written = written;
    this.lookalikes = lookalikes(written);
    this.numeric = written.every(spellsNumber) && !this.lookalikes;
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

  places(row) {
    return this.values[row] !== null && !(this.log && this.values[row] <= 0);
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
