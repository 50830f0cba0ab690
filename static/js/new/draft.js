// Keeps what was typed in the browser's storage, through reloads, outages and signing in again.
//
// Each entry of a tab's history has a draft of its own, so that two tabs never overwrite each other, and
// Back finds what was submitted. A new visit takes over the latest unsent draft of the same subject.

import { make } from "../components.js";
import { tell, withdraw } from "./notices.js";
import { fieldsOf } from "./requests.js";

const PREFIX = "draft:";
const KEPT_SENT = 10;
const OVERRIDE = /^(param|default|aside|aside_against)\./;

export function randomId() {
  return [...crypto.getRandomValues(new Uint32Array(4))].map((number) => number.toString(16)).join("");
}

/** Every draft of this browser, the latest first. */
function stored() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  return keys.map((key) => ({ key, ...JSON.parse(localStorage.getItem(key)) })).sort((a, b) => b.time - a.time);
}

export class Draft {
  #parts = new Map();
  #subject;
  #key;
  #untouched; // what the parts held before anything was typed; nothing is saved until this is known
  #sent;
  #isUnsafe = false;

  constructor(form) {
    this.form = form;
    this.#subject = `${PREFIX}${form.dataset.draft}:`;
    const own = history.state?.draft;
    this.#key = own?.startsWith(this.#subject) ? own : this.#subject + randomId();
    history.replaceState({ draft: this.#key }, "");
    form.addEventListener("input", () => this.save());
    // Another tab may have taken this draft over since its last change.
    addEventListener("pagehide", () => this.#has() || this.save());
    addEventListener("beforeunload", (event) => this.#isUnsafe && event.preventDefault());
  }

  /**
   * Adds a part. `read()` gives its state as JSON data, and `write(state)` puts that back. Call this before
   * `restore`, and `save` after any change that dispatches no `input` on the form.
   */
  keep(name, { read, write }) {
    this.#parts.set(name, { read, write });
  }

  restore() {
    const untouched = this.#state();
    const draft = this.#find();
    for (const [name, { write }] of this.#parts) {
      if (draft && name in draft.parts) write(draft.parts[name]);
    }
    this.#untouched = untouched;
    if (!draft) return;
    localStorage.removeItem(draft.key);
    this.form.elements.key.value = draft.submissionKey;
    this.#sent = draft.isSent ? this.#state() : undefined;
    this.form.dispatchEvent(new Event("input"));
    if (this.#state() === untouched) return;
    const when = new Date(draft.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const words = draft.isSent ? `This is what you submitted on ${when}.` : `Your draft of ${when} is restored.`;
    tell("draft", "running", words, { "Discard it": () => this.#discard(), Dismiss: () => withdraw("draft") });
  }

  save() {
    if (this.#untouched === undefined) return;
    const state = this.#state();
    try {
      if (state === this.#untouched) localStorage.removeItem(this.#key);
      else this.#store(state);
      this.#isUnsafe = false;
      withdraw("storage");
    } catch {
      this.#isUnsafe = true;
      tell("storage", "warning", "This browser has no room to keep your draft. Download it before you leave this page.");
    }
  }

  /** It is kept for Back, but a new visit starts afresh. */
  markSent() {
    this.#sent = this.#state();
    this.save();
    for (const { key } of stored().filter(({ isSent }) => isSent).slice(KEPT_SENT)) localStorage.removeItem(key);
  }

  #state() {
    return JSON.stringify(Object.fromEntries([...this.#parts].map(([name, { read }]) => [name, read()])));
  }

  #store(state) {
    const draft = { time: Date.now(), isSent: state === this.#sent, submissionKey: this.form.elements.key.value };
    localStorage.setItem(this.#key, JSON.stringify({ ...draft, parts: JSON.parse(state) }));
  }

  #has() {
    return localStorage.getItem(this.#key) !== null;
  }

  #find() {
    const drafts = stored().filter(({ key }) => key.startsWith(this.#subject));
    return drafts.find(({ key }) => key === this.#key) ?? drafts.find(({ isSent }) => !isSent);
  }

  #discard() {
    this.#untouched = undefined;
    this.#isUnsafe = false;
    localStorage.removeItem(this.#key);
    location.reload();
  }
}

/** Keeps every named field of the form. */
export function keepFields({ form, text, draft }) {
  function read() {
    const fields = Object.fromEntries(fieldsOf(form));
    for (const name of ["key", "selected", "cursor"]) delete fields[name];
    // A parameter at its default follows the text.
    for (const key of Object.keys(fields).filter((key) => key.startsWith("param."))) {
      const twin = key.replace("param.", "default.");
      if (fields[key] !== fields[twin]) continue;
      delete fields[key];
      delete fields[twin];
    }
    return fields;
  }

  function write({ workflow, ...fields }) {
    // The server makes the parameters' fields from these, with its next answer.
    const overrides = Object.entries(fields).filter(([name]) => OVERRIDE.test(name));
    const carried = overrides.map(([name, value]) => make("input", { type: "hidden", name, value }));
    form.querySelector("#params .fields").replaceChildren(...carried);
    for (const [name, value] of Object.entries(fields)) {
      const field = form.elements.namedItem(name);
      if (field) field.value = value;
    }
    text.replace(workflow);
  }

  draft.keep("fields", { read, write });
}
