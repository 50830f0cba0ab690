// Marks a parameter's field as soon as it differs from the workflow's default, and resets it.

const part = (kind, id) => document.getElementById(`${kind}-${id}`);

function set(id, value) {
  part("aside", id)?.remove();
  const field = part("value", id);
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.focus({ preventScroll: true });
}

export function markOverrides({ form }) {
  form.addEventListener("input", ({ target }) => {
    const param = target.closest(".param");
    param?.classList.toggle("overridden", target.value !== param.querySelector("[name^='default.']").value);
  });
  form.addEventListener("click", ({ target }) => {
    const { reset, override } = target.dataset;
    if (reset) set(reset, part("default", reset).value);
    if (override) set(override, part("aside", override).querySelector("[name^='aside.']").value);
  });
}
