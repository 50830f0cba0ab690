// The workflow's editor. htmx has the server check the form as it changes; this shows the answer.

import { make } from "../components.js";
import { morph } from "../morph.js";

export function mount(form) {
  const field = form.elements.workflow;
  const holder = make("div");
  field.after(holder);
  field.hidden = true;
  const editor = window.ace.edit(holder, {
    value: field.value,
    useWorker: false, // before the mode, which would start one
    mode: "ace/mode/yaml",
    tabSize: 2,
    minLines: 18,
    maxLines: 34,
    showPrintMargin: false,
    showFoldWidgets: false,
    displayIndentGuides: false,
    textInputAriaLabel: "Workflow",
  });
  editor.renderer.setScrollMargin(8, 8);
  editor.textInput.getElement().setAttribute("aria-label", "Workflow");
  editor.commands.addCommand({ name: "leave", bindKey: "Esc", exec: () => form.querySelector("[name=source]:checked").focus() });
  editor.on("change", () => {
    field.value = editor.getValue();
    form.dispatchEvent(new Event("input"));
  });

  let markers = [];
  function markProblems() {
    const places = [...form.querySelectorAll("[data-line]")].map(({ dataset }) => [dataset.line - 1, dataset.message]);
    for (const marker of markers) editor.session.removeMarker(marker);
    markers = places.map(([row]) => editor.session.addMarker(new window.ace.Range(row, 0, row, 1), "wrong-line", "fullLine"));
    editor.session.setAnnotations(places.map(([row, text]) => ({ row, text, type: "error" })));
  }

  function download() {
    const href = URL.createObjectURL(new Blob([field.value], { type: "text/yaml" }));
    make("a", { href, download: form.elements.file.value.split("/").pop() }).click();
    URL.revokeObjectURL(href);
  }

  function tellUnchecked(reason) {
    const problems = document.getElementById("problems");
    problems.dataset.state = "warning";
    problems.replaceChildren(make("p", {}, `This hasn't been checked: ${reason}`));
    markProblems();
  }

  form.addEventListener("htmx:sendError", () => tellUnchecked("the server can't be reached."));
  form.addEventListener("htmx:afterOnLoad", ({ detail: { xhr } }) => {
    if (xhr.status !== 200) return tellUnchecked(`the server answered ${xhr.status}.`);
    if (xhr.responseURL.includes("/sign-in/")) return tellUnchecked("you are signed out. Use another tab to sign in, and go on here.");
    for (const part of [...new DOMParser().parseFromString(xhr.responseText, "text/html").body.children]) {
      morph(document.getElementById(part.id), part);
    }
    markProblems();
  });
  form.addEventListener("workflow", ({ detail }) => editor.setValue(detail, -1));
  form.addEventListener("click", ({ target }) => {
    const line = target.closest("[data-line]")?.dataset.line;
    if (line) editor.gotoLine(Number(line));
    if (line) editor.focus();
    if (target.closest("[data-action=download]")) download();
  });
  markProblems();
  // After Back, the browser restores the text, but the rest of the page was rendered for the first one.
  if (field.value !== field.defaultValue) form.dispatchEvent(new Event("input"));
}
