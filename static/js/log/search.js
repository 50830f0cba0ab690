// Searches the whole log on the server, a stretch at a time, and lists the lines found.

import { make } from "../components.js";

const TYPING_PAUSE_MS = 300;
const ENOUGH = 100;

export function offerSearch(element, source) {
  const form = element.querySelector("form");
  const panel = element.querySelector(".matches");
  const [summary, list, more] = panel.children;
  let searching = new AbortController();
  let typing;

  function link({ offset, line, parts: [before, match, after] }) {
    const href = `${source.path}?attempt=${source.attempt}&at=${offset}`;
    return make("a", { href }, make("span", { className: "muted" }, line), before, make("mark", {}, match), after);
  }

  async function search(offset) {
    searching.abort();
    const { signal } = (searching = new AbortController());
    const text = form.elements.text.value;
    if (!offset) list.replaceChildren();
    const wanted = list.childElementCount + ENOUGH;
    panel.hidden = !text;
    more.hidden = true;
    summary.textContent = "Searching…";
    try {
      while (text && offset !== null && list.childElementCount < wanted) {
        const found = await source.ask("search", { text, offset }, signal);
        list.append(...found.matches.map(link));
        offset = found.next;
        summary.textContent = `Searching… ${Math.floor((100 * offset) / found.size)}%`;
      }
    } catch {
      if (!signal.aborted) summary.textContent = "The search failed. Press Enter to try again.";
      return;
    }
    const count = list.childElementCount;
    const lines = `${count || "No"} matching line${count === 1 ? "" : "s"}`;
    summary.textContent = offset === null ? lines : `The first ${lines}`;
    Object.assign(more, { hidden: offset === null, onclick: () => search(offset) });
  }

  form.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_PAUSE_MS, 0);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    clearTimeout(typing);
    search(0);
  };
}
