// The editor's page. Each part has a module, and they share one `page`:
//   form     its fields are all that is submitted
//   text     the workflow's text, with its history
//   draft    what is kept in this browser; a part adds its own state with `draft.keep`
//   check    has the server check the form; `rendered` is dispatched on the form once an answer is shown
//   edits    the graph's changes, on their way into the text
//   before   what must be done before a submission; each may throw an Error that says why it can't be made
// A part that changes a field by script dispatches `input` on the form, as typing would.

import { editSources } from "../code/editing.js";
import { addResult } from "./added_result.js";
import { startChecking } from "./checking.js";
import { Draft, keepFields } from "./draft.js";
import { Edits } from "./edits.js";
import { runGraph } from "./graph.js";
import { runInspector } from "./inspector.js";
import { followFile } from "./opened.js";
import { markOverrides } from "./overrides.js";
import { takeSubmissions } from "./submitting.js";
import { WorkflowText } from "./text.js";
import { takeUploads } from "./upload.js";

export function mount(form) {
  const page = { form, text: new WorkflowText(form), draft: new Draft(form), before: [] };
  page.check = startChecking(page);
  keepFields(page);
  page.edits = new Edits(page);
  runInspector(page);
  runGraph(page);
  markOverrides(page);
  if (form.elements.open.value) followFile(page);
  else takeUploads(page);
  takeSubmissions(page);
  page.draft.restore();
  if (!form.elements.open.value) editSources(page);
  addResult(page);
  form.dataset.ready = "";
}
