// Turns a log's bytes into rows as a terminal would show them: a carriage return overwrites, and
// progress bars may move up and erase. Each row knows the offset that it starts at.

import { make } from "../components.js";
import { PLAIN, restyle } from "./styles.js";

const NEWLINE = 10;
const PIECE_BYTES = 2048;
const ROW_CHARACTERS = 4000; // a longer line goes on in another row, so that no row grows without bound
const ROW_RUNS = 500;
const CONTROL = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x00-\x08\x0b-\x1f\x7f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,60}[ -/]*|\][^\x07\x1b]{0,500}\x1b?|[ -/]{0,2})$/;

export const continuesCharacter = (byte) => (byte & 0xc0) === 0x80;

class Row {
  runs = []; // [text, style]
  length = 0;
  changed = true;

  /** `line` counts line ends from wherever its terminal started. */
  constructor(offset, line) {
    Object.assign(this, { offset, line });
  }

  slice(start, end = Infinity) {
    let position = 0;
    return this.runs.flatMap(([text, style]) => {
      const part = text.slice(Math.max(0, start - position), Math.max(0, end - position));
      position += text.length;
      return part ? [[part, style]] : [];
    });
  }

  write(column, text, style) {
    const last = this.runs.at(-1);
    if (column > this.length) this.write(this.length, " ".repeat(column - this.length), PLAIN);
    if (column < this.length) this.runs = [...this.slice(0, column), [text, style], ...this.slice(column + text.length)];
    else if (last?.[1] === style && last === this.runs.at(-1)) last[0] += text;
    else this.runs.push([text, style]);
    this.length = Math.max(this.length, column + text.length);
    this.changed = true;
  }

  cut(column) {
    this.runs = this.slice(0, column);
    this.length = Math.min(this.length, column);
    this.changed = true;
  }

  get text() {
    return this.runs.map(([text]) => text).join("");
  }

  nodes(start = 0, end = Infinity) {
    return this.slice(start, end).map(([text, style]) => {
      if (style === PLAIN) return text;
      const span = make("span", {}, text);
      Object.assign(span.style, style);
      return span;
    });
  }
}

export class Terminal {
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #unfinished = "";
  #style = PLAIN;
  #above = 0; // rows between the cursor and the last one
  #column = 0;

  constructor(offset = 0, line = 0) {
    Object.assign(this, { end: offset, line, rows: [new Row(offset, line)] });
  }

  /** Takes bytes until it holds `most` rows, and drops the rest. `end` tells how far it got. */
  feed(bytes, most = Infinity) {
    for (let start = 0; start < bytes.length && this.rows.length < most; ) {
      const piece = bytes.subarray(start, start + PIECE_BYTES);
      const length = piece.indexOf(NEWLINE) + 1 || piece.length;
      const endsLine = piece[length - 1] === NEWLINE;
      if (this.#isFull() && !continuesCharacter(piece[0])) this.#addRow();
      this.#print(this.#decoder.decode(piece.subarray(0, length - endsLine), { stream: !endsLine }), endsLine);
      start += length;
      this.end += length;
      if (endsLine) this.#nextLine();
    }
  }

  get #row() {
    return this.rows.at(-1 - this.#above) ?? this.rows[0];
  }

  #isFull() {
    return this.#row.length > ROW_CHARACTERS || this.#row.runs.length > ROW_RUNS;
  }

  #addRow() {
    this.rows.push(new Row(this.end, this.line));
    this.#above = this.#column = 0;
  }

  #nextLine() {
    this.line += 1;
    this.#column = 0;
    if (this.#above) this.#above -= 1;
    else this.#addRow();
  }

  #print(arrived, endsLine) {
    let text = this.#unfinished + arrived;
    this.#unfinished = (!endsLine && UNFINISHED.exec(text)?.[0]) || "";
    text = text.slice(0, text.length - this.#unfinished.length);
    let start = 0;
    for (const match of text.matchAll(CONTROL)) {
      this.#write(text.slice(start, match.index));
      this.#obey(match[2] ?? match[0], (match[1] ?? "").split(/[;:]+/).map(Number));
      start = match.index + match[0].length;
    }
    this.#write(text.slice(start));
  }

  #write(text) {
    if (!text) return;
    this.#row.write(this.#column, text, this.#style);
    this.#column += text.length;
  }

  #obey(command, codes) {
    const count = Math.min(codes[0] || 1, ROW_CHARACTERS);
    if (command === "m") this.#style = restyle(this.#style, codes);
    if (["\r", "E", "F"].includes(command)) this.#column = 0;
    if (command === "\b" || command === "D") this.#column = Math.max(0, this.#column - count);
    if (command === "C") this.#column = Math.min(this.#column + count, ROW_CHARACTERS);
    if (command === "G") this.#column = count - 1;
    if (command === "A" || command === "F") this.#above = Math.min(this.#above + count, this.rows.length - 1);
    if (command === "B" || command === "E") this.#above = Math.max(0, this.#above - count);
    if (command === "K" && codes[0] === 1) this.#row.write(0, " ".repeat(this.#column + 1), PLAIN);
    else if (command === "K") this.#row.cut(codes[0] ? 0 : this.#column);
  }
}
