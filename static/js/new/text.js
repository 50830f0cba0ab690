// The workflow's text, in Ace. The form's field follows it.

import { make } from "../components.js";

const OPTIONS = {
  useWorker: false, // before the mode, which would start one
  mode: "ace/mode/yaml",
  newLineMode: "unix",
  tabSize: 2,
  wrap: true,
  showPrintMargin: false,
  showFoldWidgets: false,
  displayIndentGuides: false,
  textInputAriaLabel: "Workflow",
};

export class WorkflowText {
  #markers = new Map();

  constructor(form) {
    this.form = form;
    const field = form.elements.workflow;
    const holder = make("div");
    field.after(holder);
    field.hidden = true;
    this.ace = window.ace.edit(holder, { value: field.value, ...OPTIONS });
    this.ace.textInput.getElement().setAttribute("aria-label", "Workflow");
    this.ace.commands.addCommand({ name: "leave", bindKey: "Esc", exec: () => this.#leave() });
    this.ace.on("change", () => {
      field.value = this.value;
      form.dispatchEvent(new Event("input"));
    });
    for (const type of ["rendered", "unchecked"]) form.addEventListener(type, () => this.#markProblems());
    form.addEventListener("click", ({ target }) => {
      const line = target.closest("[data-line]")?.dataset.line;
      if (line) this.#goTo(Number(line));
      if (target.closest("[data-action=download]")) this.download();
      if (target.closest("[data-action=empty]")) this.replace("");
    });
    this.#markProblems();
  }

  get value() {
    return this.ace.getValue();
  }

  /** As one step of undo. Only the part that differs is replaced, so the cursor and the view stay. */
  replace(wanted) {
    const current = this.value;
    if (wanted === current) return;
    const shorter = Math.min(current.length, wanted.length);
    let start = 0;
    while (start < shorter && current[start] === wanted[start]) start += 1;
    let tail = 0;
    while (tail < shorter - start && current.at(-1 - tail) === wanted.at(-1 - tail)) tail += 1;
    const { session } = this.ace;
    const ends = [start, current.length - tail].map((index) => session.doc.indexToPosition(index));
    session.markUndoGroup();
    session.mergeUndoDeltas = false;
    session.replace(window.ace.Range.fromPoints(...ends), wanted.slice(start, wanted.length - tail));
    session.markUndoGroup();
  }

  /** Gives the class to these spans of lines, each [first, last] from 1, and takes it from all others. */
  mark(className, spans) {
    const { session } = this.ace;
    for (const marker of this.#markers.get(className) ?? []) session.removeMarker(marker);
    const ranges = spans.map(([first, last]) => new window.ace.Range(first - 1, 0, last - 1, 1));
    this.#markers.set(className, ranges.map((range) => session.addMarker(range, className, "fullLine")));
  }

  download() {
    const href = URL.createObjectURL(new Blob([this.value], { type: "text/yaml" }));
    make("a", { href, download: this.form.elements.file.value.split("/").pop() }).click();
    URL.revokeObjectURL(href);
  }

  #goTo(line) {
    this.ace.gotoLine(line);
    this.ace.focus();
  }

  // Tab indents here, so Esc moves on to whatever comes next.
  #leave() {
    const controls = [...this.form.querySelectorAll("button, input, select, textarea, summary")];
    const after = controls.slice(controls.indexOf(this.ace.textInput.getElement()) + 1);
    after.find((control) => control.checkVisibility() && !control.matches(":disabled, [type=radio]:not(:checked)"))?.focus();
  }

  #markProblems() {
    const places = [...this.form.querySelectorAll("#problems [data-line]")].map(({ dataset }) => dataset);
    this.mark("wrong-line", places.map(({ line }) => [line, line]));
    this.ace.session.setAnnotations(places.map(({ line, message }) => ({ row: line - 1, text: message, type: "error" })));
  }
}
