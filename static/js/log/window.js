// A bounded, gapless stretch of a log, which can slide either way and follow the log's end.

import { pause } from "../live.js";
import { Terminal, continuesCharacter } from "./terminal.js";

const MOST_ROWS = 3000;
const MOST_CHARACTERS = 1_000_000;
const PAGE_ROWS = 1000;
const PAGE_BYTES = 128 * 1024;
const BYTES_BEFORE_MARK = 2048;
const FLOOD_BYTES = 2 * 1024 * 1024; // within a second: faster than this, the window jumps to the end instead
const RETRY_MS = 1000;

export class LogWindow {
  terminal = new Terminal();
  size = 0;
  firstLine = null; // the number of the line that the terminal counts from, once the server has told it
  status = "loading"; // or live, polling, lost, complete, or behind: there is more after the last row
  following = true;
  #startsMidLine = false;
  #task = new AbortController(); // a jump to another place ends whatever was under way
  #listening = new AbortController();
  #paging = false;

  constructor(source, onChange, signal) {
    Object.assign(this, { source, onChange });
    signal.addEventListener("abort", () => this.#restart());
  }

  get rows() {
    return this.terminal.rows;
  }

  get start() {
    return this.rows[0].offset;
  }

  #restart() {
    this.#task.abort();
    this.#listening.abort();
    this.#task = new AbortController();
    this.#paging = false;
    return this.#task.signal;
  }

  /** Never settles if the signal aborts first, which ends its caller there. */
  async #read(offset, limit, signal) {
    for (;;) {
      const chunk = await this.source.read(offset, limit, signal).catch(() => null);
      if (signal.aborted) return new Promise(() => {});
      if (chunk) {
        this.size = Math.max(this.size, chunk.size);
        return chunk;
      }
      this.onChange("lost");
      await pause(RETRY_MS);
    }
  }

  /** Shows the log's end, or the place around an offset. */
  async open(mark = null) {
    const signal = this.#restart();
    this.following = mark === null;
    const from = this.following ? -PAGE_BYTES : Math.max(0, mark - BYTES_BEFORE_MARK);
    const chunk = await this.#read(from, PAGE_BYTES, signal);
    const skipped = this.#skip(chunk, this.following ? chunk.bytes.length - 1 : mark - chunk.offset);
    this.terminal = new Terminal(chunk.offset + skipped);
    this.terminal.feed(chunk.bytes.subarray(skipped), this.following ? Infinity : MOST_ROWS);
    this.firstLine = this.start ? null : 1;
    if (this.start) this.#count(this.start, signal);
    if (this.following) this.#dropEarly(PAGE_ROWS);
    this.#settle(chunk);
  }

  /** How many bytes lie before the chunk's first whole line, if one starts within `reach`. */
  #skip({ bytes, offset }, reach) {
    const firstEnd = offset ? bytes.subarray(0, reach).indexOf(10) : -1;
    this.#startsMidLine = offset > 0 && firstEnd < 0;
    if (!this.#startsMidLine) return firstEnd + 1;
    return Math.max(0, bytes.subarray(0, 4).findIndex((byte) => !continuesCharacter(byte)));
  }

  async #count(offset, signal) {
    const answer = await this.source.ask("line", { offset }, signal).catch(() => null);
    if (!answer || signal.aborted) return;
    this.firstLine = answer.line;
    this.onChange();
  }

  #settle(chunk) {
    const behind = this.terminal.end < chunk.size && !this.following;
    const complete = chunk.complete && this.terminal.end >= chunk.size;
    this.status = behind ? "behind" : complete ? "complete" : "loading";
    if (this.status === "loading") this.#listen();
    this.onChange();
  }

  #listen() {
    const { signal } = (this.#listening = new AbortController());
    let [since, flood] = [performance.now(), 0];
    const take = (bytes) => {
      if (performance.now() - since > 1000) [since, flood] = [performance.now(), 0];
      flood += bytes.length;
      if (this.following && flood > FLOOD_BYTES) return this.open();
      const end = this.terminal.end + bytes.length;
      this.size = Math.max(this.size, end);
      this.terminal.feed(bytes, this.following ? Infinity : MOST_ROWS);
      if (this.following) this.#dropEarly(MOST_ROWS);
      else if (this.terminal.end < end || this.#fitting(this.rows, MOST_ROWS) < this.rows.length) this.#fallBehind();
      this.onChange();
    };
    const tell = (status) => {
      if (signal.aborted) return;
      this.status = status;
      this.onChange();
    };
    this.source.follow(this.terminal.end, take, tell, signal);
  }

  #fallBehind() {
    this.#listening.abort();
    this.status = "behind";
  }

  #fitting(rows, most) {
    let characters = 0;
    const over = rows.findIndex((row) => (characters += row.length) > MOST_CHARACTERS);
    return Math.min(most, over < 0 ? rows.length : over);
  }

  #dropEarly(most) {
    const extra = this.rows.length - this.#fitting(this.rows.slice(-most).reverse(), most);
    if (extra <= 0) return;
    this.#startsMidLine = this.rows[extra - 1].line === this.rows[extra].line;
    this.rows.splice(0, extra);
  }

  #dropLate() {
    const kept = this.#fitting(this.rows, MOST_ROWS);
    if (kept === this.rows.length) return;
    const { offset, line } = this.rows[kept];
    const rows = this.rows.slice(0, kept);
    this.terminal = new Terminal(offset, line);
    this.rows.unshift(...rows);
    this.#fallBehind();
  }

  async earlier() {
    if (this.#paging || !this.start) return;
    this.#paging = true;
    const [first, overwritten] = [this.rows[0], this.#startsMidLine];
    const from = Math.max(0, first.offset - PAGE_BYTES);
    const chunk = await this.#read(from, first.offset - from, this.#task.signal);
    this.#paging = false;
    if (first !== this.rows[0]) return;
    const skipped = this.#skip(chunk, chunk.bytes.length - 1);
    const page = new Terminal(from + skipped);
    page.feed(chunk.bytes.subarray(skipped));
    for (const row of page.rows) row.line += first.line - page.line;
    // The page's last row is the start of our first. It is empty, or a progress bar that ours has replaced.
    const lastLine = chunk.bytes.subarray(chunk.bytes.lastIndexOf(10) + 1);
    if (!page.rows.at(-1).length || (overwritten && lastLine.includes(13))) first.offset = page.rows.pop().offset;
    if (page.rows.length > PAGE_ROWS) this.#startsMidLine = false;
    this.rows.unshift(...page.rows.slice(-PAGE_ROWS));
    if (!this.following) this.#dropLate();
    this.onChange();
  }

  async later() {
    if (this.#paging || this.status !== "behind") return;
    this.#paging = true;
    const chunk = await this.#read(this.terminal.end, PAGE_BYTES, this.#task.signal);
    this.#paging = false;
    this.terminal.feed(chunk.bytes, this.rows.length + PAGE_ROWS);
    this.#dropEarly(MOST_ROWS);
    this.#settle(chunk);
  }
}
