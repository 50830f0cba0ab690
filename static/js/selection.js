// The bar that acts on the runs ticked in a list.

export function mount(bar, signal) {
  const boxes = () => [...document.querySelectorAll('input[name="run"]')];

  function update() {
    const chosen = boxes().filter((box) => box.checked).length;
    const all = document.getElementById("select-all");
    if (all) {
      all.checked = chosen > 0 && chosen === boxes().length;
      all.indeterminate = chosen > 0 && !all.checked;
    }
    bar.hidden = !chosen;
    bar.querySelector("output").textContent = `${chosen} selected`;
    bar.querySelector('[value="compare"]').disabled = chosen < 2;
  }

  document.addEventListener(
    "change",
    ({ target }) => {
      if (target.id === "select-all") for (const box of boxes()) box.checked = target.checked;
      update();
    },
    { signal },
  );
  document.addEventListener("refreshed", update, { signal });
  update();
}
