// Editing an earlier run's files for a rerun. The form's field `edits` holds each edited file's whole text,
// so edits are checked, kept in the draft and submitted as any field is.

import { make } from "../components.js";
import { askJson, Unanswered } from "../new/requests.js";

const OPTIONS = { minLines: 8, maxLines: 28, showPrintMargin: false, showFoldWidgets: false, displayIndentGuides: false };
const TYPING_PAUSE_MS = 200;

/** One file. A text of null is a file that isn't there. `original` is undefined until the server has sent it. */
class OpenFile {
  constructor(path, base, text) {
    Object.assign(this, { path, base, text });
  }

  get isEdited() {
    return this.text !== this.original;
  }

  get mark() {
    if (!this.isEdited) return "";
    if (this.text === null) return "removed";
    return this.base ? "edited" : "new";
  }
}

class SourceEditor {
  #files = new Map();
  #current = null;
  #ace = null;
  #written = ""; // what this last put in the field
  #run = null;
  #typing;

  constructor(form) {
    this.form = form;
    this.card = form.querySelector("#source-editor");
    this.path = this.card.querySelector("[data-path]");
    this.holder = this.card.querySelector("[data-text]");
    this.status = this.card.querySelector("[role=status]");
    this.#button("open").onclick = () => this.open(this.path.value.trim());
    this.#button("revert").onclick = () => this.#revert();
    this.#button("remove").onclick = () => this.#setText(this.#current, null);
    this.path.onkeydown = ({ key }) => {
      if (key === "Enter") this.open(this.path.value.trim());
    };
    this.path.onfocus = () => this.#offerPaths();
    this.path.oninput = ({ inputType }) => {
      clearTimeout(this.#typing);
      const isPicked = !inputType || inputType === "insertReplacementText";
      if (isPicked) this.open(this.path.value);
      else this.#typing = setTimeout(() => this.#offerPaths(), TYPING_PAUSE_MS);
    };
    form.addEventListener("input", () => this.#followForm());
    this.#followForm();
  }

  #button(name) {
    return this.card.querySelector(`[data-does=${name}]`);
  }

  /** A draft may have been restored, or another source chosen. */
  #followForm() {
    const { edits, source, source_run } = this.form.elements;
    const named = source_run.value.trim().replace(/^#/, "");
    const run = source.value === "run" && /^(\d+|@[\w.-]+)$/.test(named) ? named : "";
    if (edits.value === this.#written && run === this.#run) return;
    this.#run = run;
    this.#written = edits.value;
    const entries = Object.entries(JSON.parse(edits.value || "{}"));
    this.#files = new Map(entries.map(([path, { base, text }]) => [path, new OpenFile(path, base, text)]));
    this.#show([...this.#files.values()][0] ?? null);
  }

  #ask(query) {
    return askJson(`/runs/${this.#run}/code/editable/?${new URLSearchParams(query)}`).catch((error) => {
      if (error instanceof Unanswered) return { problem: `The file can't be opened: ${error.message}` };
      throw error;
    });
  }

  async #offerPaths() {
    const search = this.path.value.trim();
    const { paths = [] } = this.#run ? await this.#ask({ search }) : {};
    if (search !== this.path.value.trim()) return;
    this.card.querySelector("datalist").replaceChildren(...paths.map((path) => new Option(path)));
  }

  async open(path, line = 1) {
    if (!path) return this.path.focus();
    if (!this.#files.has(path)) {
      const run = this.#run;
      const answer = await this.#ask({ path });
      if (run !== this.#run) return;
      if (answer.problem) {
        this.status.textContent = answer.problem;
        return;
      }
      const file = Object.assign(new OpenFile(path, answer.base, answer.text), { original: answer.text });
      if (!this.#files.has(path)) this.#files.set(path, file);
    }
    this.path.value = "";
    this.#show(this.#files.get(path));
    if (this.holder.hidden) return;
    this.#ace.resize(true);
    this.#ace.gotoLine(line, 0, false);
    this.#ace.scrollToLine(line - 1, true, false);
    this.#ace.focus();
  }

  /** A draft has only the edited text. With the original too, typing an edit away undoes it. */
  async #fetchOriginal(file) {
    const answer = await this.#ask({ path: file.path });
    if (answer.base === file.base) file.original = answer.text;
  }

  #revert() {
    const file = this.#current;
    if (file.original !== undefined) return this.#setText(file, file.original);
    this.#files.delete(file.path);
    this.#save();
    this.#show([...this.#files.values()][0] ?? null);
  }

  /** As a step of the file's history, so that Ctrl+Z brings back what was typed. */
  #setText(file, text) {
    file.session?.doc.setValue(text ?? (file.base ? file.text : ""));
    file.text = text;
    this.#save();
    this.#show(file);
  }

  #save() {
    const edited = [...this.#files.values()].filter((file) => file.isEdited);
    const edits = Object.fromEntries(edited.map(({ path, base, text }) => [path, { base, text }]));
    this.#written = edited.length ? JSON.stringify(edits) : "";
    this.form.elements.edits.value = this.#written;
    this.form.dispatchEvent(new Event("input"));
  }

  #show(file) {
    this.#current = file;
    this.holder.hidden = !file || file.mark === "removed";
    if (file && file.original === undefined && this.#run) this.#fetchOriginal(file);
    if (!this.holder.hidden) {
      this.#ace ??= this.#startAce();
      file.session ??= this.#sessionFor(file);
      this.#ace.setSession(file.session);
      this.#ace.setOption("textInputAriaLabel", `Text of ${file.path}`); // which Ace applies on focus
      this.#ace.textInput.getElement().setAttribute("aria-label", `Text of ${file.path}`);
    }
    this.#showControls();
  }

  #showControls() {
    const file = this.#current;
    this.card.hidden = !this.#run && !this.#files.size;
    this.path.disabled = this.#button("open").disabled = !this.#run;
    this.#button("submit").hidden = !this.#written;
    this.#button("revert").hidden = !file?.isEdited;
    this.#button("remove").hidden = !file?.base || file.text === null;
    this.card.querySelector(".open-files").replaceChildren(...[...this.#files.values()].map((own) => this.#tab(own)));
    this.status.textContent = "";
    if (file?.mark === "removed") this.status.textContent = `The new run won't have ${file.path}.`;
    else if (file?.text === null) this.status.textContent = `There is no ${file.path} yet. Type here to make it.`;
  }

  #tab(file) {
    const button = make("button", { type: "button", className: "button compact", ariaPressed: file === this.#current });
    button.append(make("span", { className: "clip" }, file.path));
    if (file.mark) button.append(make("span", { className: "tag" }, file.mark));
    button.onclick = () => {
      this.#show(file);
      if (!this.holder.hidden) this.#ace.focus();
    };
    return button;
  }

  #startAce() {
    const editor = window.ace.edit(this.holder, { ...OPTIONS, useWorker: false });
    editor.renderer.setScrollMargin(8, 8);
    editor.commands.addCommand({ name: "leave", bindKey: "Esc", exec: () => this.path.focus() });
    return editor;
  }

  #sessionFor(file) {
    const session = window.ace.createEditSession(file.text ?? "");
    const usesTabs = /^\t/m.test(file.text ?? "") || /(^|\/)makefile$/i.test(file.path);
    session.setOptions({ useWorker: false, newLineMode: "unix", useSoftTabs: !usesTabs, tabSize: 4 });
    window.ace.config.loadModule("ace/ext/modelist", (modes) => session.setMode(modes.getModeForPath(file.path).mode));
    session.on("change", () => {
      file.text = session.getValue();
      this.#save();
      this.#showControls();
    });
    return session;
  }
}

/** Call it once the draft is restored. `?edit=PATH&line=N` opens that file there. */
export async function editSources({ form }) {
  const editor = new SourceEditor(form);
  const query = new URLSearchParams(location.search);
  if (!query.get("edit") || editor.card.hidden) return;
  await editor.open(query.get("edit"), Number(query.get("line")) || 1);
  editor.card.scrollIntoView({ block: "center" });
}
