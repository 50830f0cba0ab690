// Connecting two cards: by dragging from an outlet, or by pressing it and then the other card.

const LEAST_DRAG = 4; // pixels

/** The card itself and all that it waits for: to feed any of them from it would make a cycle. */
function upstream(board, card) {
  const cards = new Map([...board.querySelectorAll(".task")].map((each) => [each.dataset.key, each]));
  const found = new Set([card]);
  for (const each of found) {
    for (const { dataset } of each.querySelectorAll(".port")) {
      if (cards.has(dataset.from)) found.add(cards.get(dataset.from));
    }
  }
  return found;
}

/** `say(text, state)` writes under the graph. */
export function takeWires({ form, edits }, board, say) {
  let source; // the key of the card that the wire starts at
  let folder; // of its outputs; undefined for all of them
  let pressedAt;
  let wasDragged = false;

  const sourceCard = () => [...board.querySelectorAll(".task")].find(({ dataset }) => dataset.key === source);
  const sourceOutlet = () => [...sourceCard().querySelectorAll(".outlet")].find(({ dataset }) => dataset.folder === folder);
  const wire = () => board.querySelector("#loose-wire path");

  function mark() {
    const from = sourceCard();
    const barred = from ? upstream(board, from) : new Set();
    board.classList.toggle("connecting", Boolean(from));
    for (const card of board.querySelectorAll(".task")) {
      card.classList.toggle("source", card === from);
      card.classList.toggle("barred", barred.has(card));
    }
    const chosen = from && sourceOutlet();
    for (const outlet of board.querySelectorAll(".outlet")) outlet.classList.toggle("source", outlet === chosen);
  }

  function begin(outlet) {
    source = outlet.closest(".task").dataset.key;
    folder = outlet.dataset.folder;
    mark();
    aim(null);
  }

  function end() {
    source = undefined;
    mark();
    aim(null);
    wire()?.removeAttribute("d");
    say("");
  }

  function aim(element) {
    for (const aimed of board.querySelectorAll(".aimed")) aimed.classList.remove("aimed");
    const card = element?.closest(".task");
    const isCycle = Boolean(card?.matches(".barred:not(.source)"));
    card?.classList.add("aimed");
    if (!isCycle) element?.closest("[data-input]")?.classList.add("aimed");
    wire()?.classList.toggle("wrong", isCycle);
    if (isCycle) say(`${source} waits for ${card.dataset.key}, so that would make a cycle.`, "failed");
    else if (source) say(`Choose the task that reads ${source}. Shift makes it wait only, and Esc stops.`, "running");
  }

  function finish(element, onlyOrder) {
    const card = element?.closest(".task");
    const port = element?.closest("[data-input]") ?? card?.querySelector(".port.open");
    const edit = { do: "connect", source, folder, task: card?.dataset.key, input: port?.dataset.input, only_order: onlyOrder };
    end();
    if (card && edit.task !== edit.source) edits.make(edit);
  }

  function draw({ clientX, clientY }) {
    const frame = wire().parentNode.getBoundingClientRect();
    const outlet = sourceOutlet().getBoundingClientRect();
    const scale = getComputedStyle(board).getPropertyValue("--scale");
    const onBoard = (x, y) => [(x - frame.x) / scale, (y - frame.y) / scale];
    const [x1, y1] = onBoard(outlet.x + outlet.width / 2, outlet.y + outlet.height / 2);
    const [x2, y2] = onBoard(clientX, clientY);
    wire().setAttribute("d", `M${x1} ${y1}C${x1 + 40} ${y1} ${x2 - 40} ${y2} ${x2} ${y2}`);
  }

  const under = ({ clientX, clientY }) => document.elementFromPoint(clientX, clientY);

  board.addEventListener("pointerdown", (event) => {
    wasDragged = false;
    if (!event.target.matches(".outlet") || source) return;
    pressedAt = event;
    event.target.setPointerCapture(event.pointerId);
  });
  board.addEventListener("pointermove", (event) => {
    if (pressedAt && !wasDragged && Math.hypot(event.x - pressedAt.x, event.y - pressedAt.y) >= LEAST_DRAG) {
      wasDragged = true;
      begin(pressedAt.target);
    }
    if (!sourceCard()) return;
    draw(event);
    aim(under(event));
  });
  board.addEventListener("pointerup", (event) => {
    if (pressedAt && wasDragged && source) finish(under(event), event.shiftKey);
    pressedAt = undefined;
  });
  board.addEventListener("pointercancel", () => {
    pressedAt = undefined;
    end();
  });
  // Ahead of the graph's own listener, as these clicks select nothing.
  board.addEventListener(
    "click",
    (event) => {
      const endsDrag = wasDragged && event.detail > 0;
      if (endsDrag || source || event.target.matches(".outlet")) event.stopImmediatePropagation();
      if (endsDrag) return;
      if (source) finish(event.target, event.shiftKey);
      else if (event.target.matches(".outlet")) begin(event.target);
    },
    { capture: true },
  );
  board.addEventListener("focusin", ({ target }) => source && aim(target));
  form.addEventListener("keydown", ({ key }) => key === "Escape" && source && end());
  form.addEventListener("rendered", () => (sourceCard() || !source ? mark() : end()));
}
