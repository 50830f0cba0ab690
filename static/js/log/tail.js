// The end of a log that came with the page, shown with its colours and without its overwritten text.

import { make } from "../components.js";
import { Places } from "./places.js";
import { Terminal } from "./terminal.js";

export function mount(element) {
  const terminal = new Terminal();
  terminal.feed(new TextEncoder().encode(JSON.parse(element.dataset.text).trimEnd()));
  const places = new Places(element.dataset.path, element.dataset.attempt, draw);
  function draw() {
    const lines = terminal.rows.map((row) => make("div", { className: "line" }, ...places.nodes(row)));
    element.replaceChildren(make("div", {}, ...lines));
  }
  draw();
}
