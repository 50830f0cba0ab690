// Draws a window on a log, and moves it as the reader scrolls, follows, or opens a link to a line.

import { make } from "../components.js";
import { Places } from "./places.js";
import { offerSearch } from "./search.js";
import { Source } from "./source.js";
import { LogWindow } from "./window.js";

const DRAW_MS = 30;
const NEAR_EDGE_PX = 600;
const STATUS = {
  loading: "Loading…",
  live: "Live",
  polling: "WebSockets don't get through, so this log is polled every second",
  lost: "The connection is lost. Trying again…",
  complete: "End of the log",
  behind: "Scroll down for more, or press Follow for the end",
};

function size(bytes) {
  const power = Math.floor(Math.log10(bytes || 1) / 3);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

class Viewer {
  #timer = null;
  #mark = null; // the offset that a link pointed at
  #reveal = false;
  #ownScroll = 0;

  constructor(element, signal) {
    this.element = element;
    this.screen = element.querySelector(".screen");
    this.lines = element.querySelector(".lines");
    this.follow = element.querySelector("[data-action=follow]");
    this.status = element.querySelector("[data-status]");
    this.source = new Source(element.dataset.path, element.dataset.attempt);
    this.places = new Places(element.dataset.path, element.dataset.attempt, () => this.#changed());
    this.log = new LogWindow(this.source, (trouble) => this.#changed(trouble), signal);
    this.screen.onscroll = () => this.#scrolled();
    this.follow.onclick = () => this.#setFollowing(!this.log.following);
    element.querySelector("[data-action=start]").onclick = () => this.show(0, false);
    element.addEventListener("click", (event) => this.#clicked(event));
    offerSearch(element, this.source);
  }

  show(offset, marked = true) {
    this.#mark = marked ? offset : null;
    this.#reveal = false;
    this.log.open(offset).then(() => (this.#reveal = offset !== null));
  }

  #clicked(event) {
    const link = event.target.closest(".line > a, .matches a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (link.pathname !== location.pathname && link.closest(".line")) return location.assign(link.href);
    history.replaceState(null, "", link.search); // a run's overview opens its log at `at`, as a unit's page does
    const offset = Number(new URL(link.href).searchParams.get("at"));
    if (!link.closest(".line")) return this.show(offset);
    this.#mark = offset;
    this.#setFollowing(false);
  }

  #setFollowing(following) {
    if (following && this.log.status === "behind") return this.show(null);
    this.log.following = following;
    this.#changed();
  }

  get #below() {
    return this.screen.scrollHeight - this.screen.scrollTop - this.screen.clientHeight;
  }

  #scrolled() {
    const moved = this.screen.scrollTop - this.#ownScroll;
    this.#ownScroll = this.screen.scrollTop;
    if (moved < 0 && this.#below > 4) this.#setFollowing(false);
    if (moved > 0 && this.#below <= 4 && this.log.status !== "behind") this.#setFollowing(true);
    this.#fill();
  }

  #fill() {
    const short = this.screen.scrollHeight <= this.screen.clientHeight;
    if (this.screen.scrollTop < NEAR_EDGE_PX && (short || !this.log.following)) this.log.earlier();
    if (this.#below < NEAR_EDGE_PX) this.log.later();
  }

  #changed(trouble) {
    if (trouble) this.status.textContent = STATUS[trouble];
    else this.#timer ??= setTimeout(() => this.#draw(), DRAW_MS);
  }

  #draw() {
    this.#timer = null;
    const { log, screen } = this;
    if (screen.scrollTop < this.#ownScroll && this.#below > 4) log.following = false; // before its event comes
    const rows = log.rows.at(-1).length ? log.rows : log.rows.slice(0, -1);
    const anchor = rows.find((row) => row.element?.isConnected)?.element;
    const before = anchor && anchor.offsetTop - screen.scrollTop;
    this.#place(rows);
    const marked = this.#mark === null ? null : rows.findLast((row) => row.offset <= this.#mark)?.element;
    this.lines.querySelector(".marked")?.classList.remove("marked");
    marked?.classList.add("marked");

    if (log.following) screen.scrollTop = screen.scrollHeight;
    else if (this.#reveal) screen.scrollTop = (marked?.offsetTop ?? 0) - screen.clientHeight / 3;
    else if (anchor && anchor.offsetTop - screen.scrollTop !== before) screen.scrollTop = anchor.offsetTop - before;
    this.#reveal = false;
    this.#ownScroll = screen.scrollTop;

    this.follow.setAttribute("aria-pressed", log.following);
    this.status.textContent = log.size || log.status !== "complete" ? STATUS[log.status] : "This attempt printed nothing";
    this.element.querySelector("[data-size]").textContent = size(log.size);
    this.#fill();
  }

  #place(rows) {
    const wanted = new Set(rows.map((row) => this.#paint(row)));
    for (const line of [...this.lines.children]) if (!wanted.has(line)) line.remove();
    let cursor = this.lines.firstChild;
    for (const line of wanted) {
      if (line === cursor) cursor = cursor.nextSibling;
      else this.lines.insertBefore(line, cursor);
    }
    this.lines.style.setProperty("--digits", Math.max(3, `${this.log.firstLine + this.log.terminal.line}`.length));
  }

  #paint(row) {
    if (!row.element) {
      row.link = make("a", { tabIndex: -1, title: "Link to this line" });
      row.link.href = `${this.source.path}?attempt=${this.source.attempt}&at=${row.offset}`;
      row.element = make("div", { className: "line" });
    }
    if (row.changed) row.element.replaceChildren(row.link, ...this.places.nodes(row));
    row.changed = false;
    if (this.log.firstLine !== null) row.link.dataset.number ??= this.log.firstLine + row.line;
    return row.element;
  }
}

export function mount(element, signal) {
  const at = new URLSearchParams(location.search).get("at");
  new Viewer(element, signal).show(/^\d+$/.test(at) ? Number(at) : null);
}
