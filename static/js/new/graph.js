// The graph beside the YAML: selecting, adding and deleting tasks, and undo. The server renders the cards.

import { make } from "../components.js";
import { takeWires } from "./wiring.js";

const MARGIN = 24; // the board's padding
const LEAST_SCALE = 0.74; // a wider graph scrolls, as its words would get too small
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** The card that an arrow key leads to. One that lies off to the side counts as further. */
function neighbour(cards, from, [across, down]) {
  const distance = (card) => {
    const [x, y] = [card.offsetLeft - from.offsetLeft, card.offsetTop - from.offsetTop];
    const ahead = x * across + y * down;
    return ahead > 0 ? ahead + 2 * Math.abs(x * down + y * across) : Infinity;
  };
  return cards.filter((card) => distance(card) < Infinity).sort((a, b) => distance(a) - distance(b))[0];
}

export function runGraph(page) {
  const { form, text, edits } = page;
  const { selected, cursor } = form.elements;
  const drawing = form.querySelector("#drawing");
  const board = drawing.querySelector("#graph");
  const inspector = drawing.querySelector("#inspector");
  const status = drawing.querySelector("#drawing-status");
  const cards = () => [...board.querySelectorAll(".task")];
  const selectedCard = () => cards().find(({ dataset }) => dataset.key === selected.value);
  let said = [""];
  let onceShown; // what to do when the server's next answer is on the page

  function say(...words) {
    said = words;
    showStatus();
  }

  function showStatus() {
    const [name, stuck] = [...edits.entries].find(([, { refusal }]) => refusal) ?? [];
    let [words, state] = said;
    const actions = [];
    if (edits.outage) {
      [words, state] = [`Your change will be made when it can be: ${edits.outage}`, "warning"];
    } else if (stuck && !words) {
      [words, state] = [`${[stuck.edit.task, ...stuck.edit.path].filter(Boolean).join(".")} is not changed. ${stuck.refusal} `, "failed"];
      actions.push(make("button", { type: "button", className: "link", onclick: () => discard(name) }, "Discard the change"));
    }
    if (status.firstChild?.nodeValue === words) return;
    status.replaceChildren(...(words ? [words, ...actions] : []));
    status.dataset.state = state;
  }

  function discard(name) {
    edits.drop(name);
    page.check();
  }

  function select(key, then) {
    selected.value = key;
    cursor.value = "";
    onceShown = then;
    say("");
    showSelection();
    edits.flush();
    page.check();
  }

  function showSelection() {
    const chosen = selectedCard();
    for (const card of cards()) card.querySelector(".task-head").ariaPressed = String(card === chosen);
    text.mark("selected-line", chosen ? [[chosen.dataset.first, chosen.dataset.last]] : []);
  }

  function reveal() {
    const card = selectedCard();
    if (!card) return;
    const [box, view] = [card.getBoundingClientRect(), board.getBoundingClientRect()];
    if (box.left < view.left || box.right > view.right - MARGIN) board.scrollLeft += box.left - view.left - (view.width - box.width) / 2;
    if (box.top < view.top || box.bottom > view.bottom) board.scrollTop += box.top - view.top - MARGIN;
    const row = card.dataset.first - 1;
    if (!text.ace.isFocused() && !text.ace.isRowFullyVisible(row)) text.ace.scrollToLine(row, false, false);
  }

  function focusField(position) {
    reveal();
    inspector.querySelectorAll("input, textarea")[position]?.focus();
  }

  function fit() {
    const width = Number.parseFloat(board.querySelector("#cards")?.style.width ?? 1);
    const scale = (board.offsetWidth - 2 * MARGIN - 1) / width;
    drawing.style.setProperty("--scale", Math.min(Math.max(scale, LEAST_SCALE), 1));
  }

  function showState() {
    fit();
    const isUndrawn = drawing.querySelector("#undrawn").textContent !== "";
    board.inert = isUndrawn;
    inspector.inert = isUndrawn;
    if (isUndrawn) return text.mark("selected-line", []);
    selected.value = inspector.dataset.task;
    showSelection();
  }

  async function step(direction) {
    await edits.flush();
    text.ace[direction]();
    text.ace.clearSelection();
    say("");
    page.check();
  }

  takeWires(page, board, say);

  board.addEventListener("click", ({ target, detail }) => {
    const task = target.closest(".task")?.dataset.key ?? "";
    const link = target.closest("[data-link]")?.dataset.link;
    const byKeyboard = detail === 0;
    if (link) {
      target.closest(".task").querySelector(".task-head").focus();
      edits.make({ do: "disconnect", task, link: JSON.parse(link) });
    } else {
      select(task, byKeyboard ? () => focusField(0) : reveal);
    }
  });
  board.addEventListener("keydown", (event) => {
    const card = event.target.closest(".task");
    if (card && event.key in ARROWS) {
      event.preventDefault();
      neighbour(cards(), card, ARROWS[event.key])?.querySelector(".task-head").focus();
    } else if (["Delete", "Backspace"].includes(event.key) && event.target.matches(".task-head")) {
      edits.make({ do: "delete", task: card.dataset.key });
    }
  });
  drawing.addEventListener("click", ({ target }) => {
    const { add, type, action } = target.closest("button")?.dataset ?? {};
    if (add) edits.make({ do: "add", command: add, type });
    if (action === "delete") edits.make({ do: "delete", task: inspector.dataset.task });
    if (action === "unselect") select("", () => focusField(0));
    if (action === "undo" || action === "redo") step(action);
  });
  drawing.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const isTyping = event.target.matches("input, textarea") && edits.entries.size > 0;
    if (!(event.ctrlKey || event.metaKey) || !["z", "y"].includes(key) || isTyping) return;
    event.preventDefault();
    step(key === "y" || event.shiftKey ? "redo" : "undo");
  });

  form.addEventListener("edited", ({ detail: { edit, typed, task, refusal } }) => {
    say(refusal ?? "", "failed");
    if (refusal || (typed && selected.value !== edit.task)) return;
    selected.value = task;
    cursor.value = "";
    if (edit.do === "add") onceShown = () => focusField(edit.type ? 0 : 1);
    if (edit.do === "delete") {
      board.focus();
      say(`Deleted ${edit.task}. Undo brings it back.`, "running");
    }
  });
  form.addEventListener("edits", showStatus);
  form.addEventListener("rendered", () => {
    showState();
    onceShown?.();
    onceShown = undefined;
  });

  text.ace.selection.on("changeCursor", () => {
    if (!text.ace.isFocused()) return;
    const line = text.ace.getCursorPosition().row + 1;
    cursor.value = line;
    const card = cards().find(({ dataset }) => dataset.first <= line && line <= dataset.last);
    if ("checking" in form.dataset || card === selectedCard()) return;
    onceShown = reveal;
    page.check();
  });
  text.ace.on("change", () => say(""));
  addEventListener("resize", fit);
  text.ace.on("blur", () => (cursor.value = ""));
  showState();
}
