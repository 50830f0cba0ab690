// Adds the `results` entry that a unit's page has sent along, as ?task=TASK&result=NAME&rule=YAML.

import { tell, withdraw } from "./notices.js";

const KEYS = ["task", "result", "rule"];

/** Call it once the draft is restored, so that the entry joins what was typed. */
export function addResult({ form, edits }) {
  const address = new URL(location.href);
  const [task, name, rule] = KEYS.map((key) => address.searchParams.get(key));
  if (!task || !name || !rule) return;
  const edit = { do: "set", task, path: ["results", name], text: rule, kind: "any", is_new: true };
  form.addEventListener("edited", ({ detail }) => {
    if (detail.edit !== edit) return;
    // It is in the draft now, so a reload must not add it again.
    for (const key of KEYS) address.searchParams.delete(key);
    history.replaceState(history.state, "", address);
    const dismiss = { Dismiss: () => withdraw("result") };
    if (detail.refusal) tell("result", "failed", `${name}: ${rule} wasn't added to ${task}. ${detail.refusal}`, dismiss);
    else tell("result", "succeeded", `The result ${name} is added to ${task}.`, dismiss);
  });
  edits.make(edit);
}
