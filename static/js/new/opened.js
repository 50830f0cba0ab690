// Ties the editor to the file that `simweb open` holds: saving, fresh snapshots, and changes on disk.

import { make } from "../components.js";
import { tell, withdraw } from "./notices.js";
import { askJson, Unanswered } from "./requests.js";

const LOOK_MS = 1000;
const AWAIT_MS = 200;
const LINE_CLASSES = { "+": "added", "-": "removed" };

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function followFile({ form, text, draft, edits, check, before }) {
  const address = `/open/${form.elements.open.value}/`;
  const saveButton = form.querySelector("[data-action=save]");
  const label = form.querySelector("#file-state");
  let disk = { version: form.dataset.version, text: text.value }; // as last heard of
  let base = disk; // the version that the editor's text began as
  let linkTrouble = "";
  let conflictVersion;
  let snapshot;
  let work = ""; // what is being waited for
  let looking = Promise.resolve();

  function showState() {
    const isSaved = text.value === disk.text && disk.version !== "";
    let [state, words] = isSaved ? ["succeeded", "Saved"] : ["warning", "Not saved"];
    if (linkTrouble) [state, words] = ["offline", "Not linked"];
    if (work) [state, words] = ["running", work];
    label.dataset.state = state;
    if (label.textContent !== words) label.textContent = words;
  }

  function showLink(trouble) {
    if (trouble === linkTrouble) return;
    linkTrouble = trouble;
    if (trouble) tell("link", "warning", trouble, { "Download the draft": () => text.download() });
    else withdraw("link");
  }

  function startFromDisk() {
    base = disk;
    conflictVersion = undefined;
    withdraw("conflict");
    draft.save();
  }

  function takeDisk() {
    startFromDisk();
    text.replace(disk.text);
  }

  function reconcile() {
    if (disk.version === base.version) {
      if (conflictVersion !== undefined) startFromDisk();
    } else if (text.value === disk.text) {
      startFromDisk();
    } else if (text.value === base.text && disk.version && !edits.entries.size) {
      takeDisk();
    } else if (conflictVersion !== disk.version) {
      conflictVersion = disk.version;
      offerConflict();
    }
  }

  async function offerConflict() {
    if (!disk.version) {
      return tell("conflict", "warning", "The file is gone from the disk.", { "Keep mine, for Save to write": startFromDisk });
    }
    const actions = { "Take the disk's": takeDisk, "Keep mine": startFromDisk };
    tell("conflict", "warning", "The file changed on disk, and you have changed it here too.", actions);
    const { lines } = await askJson(`${address}difference/`, { text: text.value }).catch(() => ({ lines: [] }));
    const spans = lines.map((line) => make("span", { className: LINE_CLASSES[line[0]] ?? "" }, `${line}\n`));
    const difference = make("pre", { className: "difference", tabIndex: 0 }, ...spans);
    document.querySelector("#notice-conflict .difference")?.remove();
    if (lines.length) document.getElementById("notice-conflict")?.append(difference);
  }

  async function readState(order) {
    const state = await askJson(`${address}state/?${new URLSearchParams({ version: disk.version, order })}`);
    if (state.text !== null) disk = { version: state.version, text: state.text };
    showLink(state.isOpen ? state.problem : "simweb open has stopped. Start it again to save or run; your draft is kept.");
    if (snapshot !== state.snapshot) check();
    snapshot = state.snapshot;
    return state.answer;
  }

  // One at a time, so that an older state never follows a newer one.
  function look(order = "") {
    looking = looking.catch(() => {}).then(() => readState(order));
    return looking;
  }

  async function watch() {
    try {
      // While a save is on its way, the disk may already have it, and that is no conflict.
      if (!document.hidden && !work) await look().then(() => work || reconcile());
    } catch (error) {
      if (!(error instanceof Unanswered)) throw error;
      const reason = error.status === 404 ? "no simweb open of yours has this link." : error.message;
      showLink(`The file can't be reached: ${reason}`);
    }
    showState();
    setTimeout(watch, LOOK_MS);
  }

  async function carryOut(words, fields) {
    if (work) throw new Error("Wait for the last step to finish.");
    work = words;
    showState();
    try {
      const { order, refusal } = await askJson(`${address}orders/`, fields);
      if (refusal) throw new Error(refusal);
      let answer;
      while (!(answer = await look(order))) await pause(AWAIT_MS);
      if (answer.problem) throw new Error(answer.problem);
      return answer;
    } finally {
      work = "";
      showState();
    }
  }

  async function save() {
    withdraw("save");
    try {
      await edits.finish();
      const saved = text.value;
      const { version } = await carryOut("Saving…", { do: "save", text: saved, version: base.version });
      base = { version, text: saved };
      withdraw("draft");
      draft.save();
    } catch (error) {
      const lead = error instanceof Unanswered ? "It may not be saved:" : "It is not saved.";
      tell("save", "failed", `${lead} ${error.message}`, { Dismiss: () => withdraw("save") });
    }
    reconcile();
  }

  const takeSnapshot = () => carryOut("Taking a snapshot…", { do: "snapshot", text: text.value });

  before.push(async () => {
    await takeSnapshot();
    // What runs is what was shown when Run was pressed, so a change on disk is the user's to see first.
    const shown = text.value;
    reconcile();
    if (text.value !== shown) throw new Error("The file has just changed on disk. Look at it, and run again.");
  });
  saveButton.onclick = save;
  form.querySelector("[data-action=snapshot]").onclick = () => {
    takeSnapshot().catch(({ message }) => tell("save", "failed", `There is no new snapshot. ${message}`, { Dismiss: () => withdraw("save") }));
  };
  addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key !== "s") return;
    event.preventDefault();
    save();
  });
  form.addEventListener("input", showState);
  draft.keep("file", {
    read: () => base,
    write: (kept) => {
      base = kept;
      // A draft's text that was saved has nothing to add to whatever the disk has now.
      if (text.value === kept.text && disk.version) takeDisk();
    },
  });
  setTimeout(watch);
}
