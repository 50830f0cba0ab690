// The form of the selected task. The server renders it; this turns what is typed into edits.

import { make } from "../components.js";

const TYPING_PAUSE_MS = 800;
const CONTROLS = "input, select, textarea";

const pathOf = (element) => JSON.parse(element.dataset.path);

function editOf(control) {
  const row = control.closest(".entry.new");
  if (row) {
    const [name, value] = row.querySelectorAll("input");
    const path = [...pathOf(row), name.value.trim()];
    const content = value ? { text: value.value, kind: row.dataset.kind } : { text: "{}", kind: "any" };
    return { do: "set", path, stays: true, is_new: true, ...content };
  }
  const { renames, stays, kind } = control.dataset;
  if (renames !== undefined) return { do: "rename", path: pathOf(control), text: control.value };
  return { do: "set", path: pathOf(control), text: control.value, kind, stays: stays !== undefined };
}

// Half a list, half a name or an emptied field would take comments and links with it.
const isSafeHalfTyped = (edit) => edit.kind === "text" && edit.text && !edit.is_new && edit.path.join() !== "id";

export function runInspector({ form, edits }) {
  const inspector = form.querySelector("#inspector");
  let shownTask = inspector.dataset.task;
  let typing;

  const unitOf = (control) => control.closest(".entry.new") ?? control;
  const nameOf = (control) => JSON.stringify([inspector.dataset.task, unitOf(control).id]);

  function hold(control) {
    const unit = unitOf(control);
    const controls = unit === control ? [control] : [...unit.querySelectorAll("input")];
    if (unit !== control && controls.every(({ value }) => !value)) return edits.drop(nameOf(control));
    const edit = { ...editOf(control), task: inspector.dataset.task };
    edits.hold(nameOf(control), edit, Object.fromEntries(controls.map(({ id, value }) => [id, value])));
    clearTimeout(typing);
    const name = nameOf(control);
    if (control.matches("select")) edits.flush(name);
    else if (isSafeHalfTyped(edit)) typing = setTimeout(() => edits.flush(name), TYPING_PAUSE_MS);
  }

  const waiting = () => [...edits.entries.values()].filter(({ edit, typed }) => typed && edit.task === inspector.dataset.task);

  /** Each control shows the text's value, unless something that was typed in it is still on its way. */
  function showValues() {
    const typed = Object.assign({}, ...waiting().map((entry) => entry.typed));
    for (const control of inspector.querySelectorAll(CONTROLS)) {
      const value = typed[control.id] ?? control.dataset.shown ?? "";
      if (control.value !== value) control.value = value;
    }
  }

  function showRefusals() {
    for (const old of inspector.querySelectorAll(".refusal")) old.remove();
    for (const { typed, refusal } of waiting().filter(({ refusal }) => refusal)) {
      const control = document.getElementById(Object.keys(typed)[0]);
      control?.parentNode.append(make("p", { className: "errorlist refusal" }, refusal));
    }
  }

  function openSections() {
    const isOtherTask = shownTask !== inspector.dataset.task;
    shownTask = inspector.dataset.task;
    if (isOtherTask) inspector.scrollTop = 0;
    for (const section of inspector.querySelectorAll(":scope > details")) {
      if (isOtherTask) section.open = "filled" in section.dataset;
      section.open ||= "wrong" in section.dataset;
    }
  }

  // Whatever is typed before the server's next form arrives must already go by the new name.
  function followRename({ edit, task }) {
    const depth = edit.path.length;
    const renamed = (path) => {
      const isWithin = edit.do === "rename" && edit.path.every((step, index) => step === path[index]);
      return isWithin ? path.with(depth - 1, edit.text.trim()) : path;
    };
    for (const [name, entry] of [...edits.entries]) {
      if (entry.edit.source === edit.task) entry.edit.source = task;
      if (entry.edit.task !== edit.task) continue;
      Object.assign(entry.edit, { task, path: entry.edit.path && renamed(entry.edit.path) });
      if (!entry.typed || task === edit.task) continue;
      edits.entries.delete(name);
      edits.entries.set(JSON.stringify([task, JSON.parse(name)[1]]), entry);
    }
    if (inspector.dataset.task !== edit.task) return;
    inspector.dataset.task = task;
    shownTask = task;
    for (const each of inspector.querySelectorAll("[data-path]")) each.dataset.path = JSON.stringify(renamed(pathOf(each)));
  }

  inspector.addEventListener("input", ({ target }) => hold(target));
  inspector.addEventListener("focusout", ({ target, relatedTarget }) => {
    const staysInRow = unitOf(target).contains(relatedTarget);
    if (document.hasFocus() && !staysInRow && edits.entries.has(nameOf(target))) edits.flush(nameOf(target));
  });
  inspector.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target.matches("input")) edits.flush(nameOf(target));
    if (key !== "Escape") return;
    if (!edits.entries.has(nameOf(target))) return form.querySelector("#graph [aria-pressed=true]")?.focus();
    edits.drop(nameOf(target));
    showValues();
  });
  inspector.addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button?.closest(".entry.new")) edits.flush(nameOf(button));
    if (button?.matches("[data-removes]")) edits.make({ do: "remove", task: inspector.dataset.task, path: pathOf(button) });
  });
  form.addEventListener("edited", ({ detail }) => {
    if (detail.typed) followRename(detail);
    if (detail.typed && detail.edit.is_new) clearRow(detail.typed);
  });
  form.addEventListener("edits", showRefusals);
  form.addEventListener("rendered", () => {
    showValues();
    showRefusals();
    openSections();
  });
}

function clearRow(typed) {
  for (const [id, value] of Object.entries(typed)) {
    const control = document.getElementById(id);
    if (control?.value === value) control.value = "";
  }
}
