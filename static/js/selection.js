// The bar that acts on the runs ticked in a list. A tick lasts while a search or another page hides its row.

import { make } from "./components.js";

const runs = (count) => `${count} run${count === 1 ? "" : "s"}`;

export function mount(bar, signal) {
  const boxes = () => [...document.querySelectorAll('input[type=checkbox][name="run"]')];
  const button = (action) => bar.querySelector(`[value="${action}"]`);
  const chosen = new Map(); // whether each is starred, by its number

  function update() {
    const shown = boxes();
    for (const box of shown) {
      box.checked = chosen.has(box.value);
      if (box.checked) chosen.set(box.value, "starred" in box.dataset);
    }
    const ticked = new Set(shown.filter((box) => box.checked).map((box) => box.value));
    const unseen = [...chosen.keys()].filter((run) => !ticked.has(run));
    const fields = unseen.map((value) => make("input", { type: "hidden", name: "run", value }));
    bar.querySelector("[data-unseen]").replaceChildren(...fields);
    const all = document.getElementById("select-all");
    if (all) {
      all.checked = ticked.size > 0 && ticked.size === shown.length;
      all.indeterminate = ticked.size > 0 && !all.checked;
    }
    bar.hidden = !chosen.size;
    bar.querySelector("output").textContent = `${chosen.size} selected${unseen.length ? `, ${unseen.length} not shown` : ""}`;
    button("compare").disabled = chosen.size < 2;

    const which = runs(chosen.size) + (unseen.length ? ` (${unseen.length} not shown here)` : "");
    const starred = [...chosen.values()].filter(Boolean).length;
    const stars = starred ? ` That includes ${starred} with a star.` : "";
    button("cancel").dataset.confirm = `This stops ${which}. What is finished is kept.`;
    button("delete").dataset.confirm = `This deletes ${which} for good, with logs and results.${stars}`;
  }

  function choose(box, isTicked) {
    if (isTicked) chosen.set(box.value, false);
    else chosen.delete(box.value);
  }

  document.addEventListener(
    "change",
    ({ target }) => {
      if (target.id === "select-all") for (const box of boxes()) choose(box, target.checked);
      if (target.name === "run") choose(target, target.checked);
      update();
    },
    { signal },
  );
  bar.querySelector("[data-clear]").onclick = () => {
    chosen.clear();
    update();
  };
  document.addEventListener("refreshed", update, { signal });
  for (const box of boxes()) choose(box, box.checked);
  update();
}
