// Links the places in the code that a log names, as tracebacks and compilers do. The server says which
// names are files of the run, so a library's file, or one that is in doubt, gets no link.

import { make } from "../components.js";

const LONGEST_ROW = 1000;
const NAMES_A_REQUEST = 20;
const MOST_NAMES = 2000;
const LONGEST_NAME = 300;
const NAME = String.raw`(?<![^\s"'(\[=@,])(?<name>[^\s"'()\[\]=@,:#]+\.[A-Za-z]\w*|(?:[^\s"'()\[\]=@,:#]+/)?[Mm]akefile)`;
const PLACES = [
  /File "(?<name>[^"]+)", line (?<line>\d+)/g, // Python
  /line (?<line>\d+) of file (?<name>\S+)/g, // gfortran
  /in file '?(?<name>[^\s']+)'?,? (?:at|around) line (?<line>\d+)/gi, // OpenFOAM, gfortran
  /(?<![^\s])(?<name>[^\s:]+): (?:line )?(?<line>\d+)(?=:)/g, // bash, dash
  new RegExp(String.raw`${NAME}(?::|#|\((?=\d+[,)])|,? line )(?<line>\d+)`, "g"), // C, Julia, Rust, R, Perl, make
];

function placesIn(text) {
  const found = [];
  for (const match of PLACES.flatMap((pattern) => [...text.matchAll(pattern)])) {
    const place = { ...match.groups, start: match.index, end: match.index + match[0].length };
    const overlaps = found.some((other) => other.start < place.end && place.start < other.end);
    if (!overlaps && place.name.length <= LONGEST_NAME) found.push(place);
  }
  return found.sort((a, b) => a.start - b.start);
}

export class Places {
  #addresses = new Map(); // by name; null until the server has said that it is a file
  #unasked = [];
  #waiting = new Set(); // rows
  #asking = false;

  /** `redraw` is called when rows that have been drawn are `changed`, for they can have links now. */
  constructor(unitPath, attempt, redraw) {
    Object.assign(this, { unitPath, attempt, redraw });
  }

  nodes(row) {
    if (row.length > LONGEST_ROW) return row.nodes();
    const nodes = [];
    let done = 0;
    for (const { name, line, start, end } of placesIn(row.text)) {
      const address = this.#address(name, row);
      if (!address) continue;
      const link = make("a", { className: "place", href: `${address}&line=${line}#L${line}` }, ...row.nodes(start, end));
      nodes.push(...row.nodes(done, start), make("span", {}, link));
      done = end;
    }
    return [...nodes, ...row.nodes(done)];
  }

  #address(name, row) {
    if (!this.#addresses.has(name) && this.#addresses.size < MOST_NAMES) {
      this.#addresses.set(name, null);
      this.#unasked.push(name);
      if (!this.#asking) queueMicrotask(() => this.#ask());
      this.#asking = true;
    }
    if (this.#asking) this.#waiting.add(row);
    return this.#addresses.get(name);
  }

  async #ask() {
    let anyFound = false;
    while (this.#unasked.length) {
      const names = this.#unasked.splice(0, NAMES_A_REQUEST).map((name) => ["name", name]);
      const query = new URLSearchParams([["attempt", this.attempt], ...names]);
      const found = await fetch(`${this.unitPath}log/files/?${query}`)
        .then((response) => response.json())
        .catch(() => ({}));
      for (const [name, address] of Object.entries(found)) this.#addresses.set(name, address);
      anyFound ||= Object.keys(found).length > 0;
    }
    this.#asking = false;
    for (const row of this.#waiting) row.changed ||= anyFound;
    this.#waiting.clear();
    if (anyFound) this.redraw();
  }
}
