// Offers the `results` entry for a number that is selected in a log or a file, or for a table's column.

const NAME = /^[\p{L}_][\p{L}\p{N}_-]{0,99}$/u;
const LONGEST_LINE = 2000;

/** The text of `within` on both sides of where the selection starts. */
function around(within, range) {
  const lead = new Range();
  lead.setStart(within, 0);
  lead.setEnd(range.startContainer, range.startOffset);
  const spaces = range.toString().search(/\S/);
  const at = lead.toString().length + spaces;
  return [within.textContent.slice(0, at), within.textContent.slice(at)];
}

/** What the server needs to find the selection again, if it is a word or two of a log or a file. */
function selected() {
  const selection = getSelection();
  if (!selection.rangeCount || !/^\s*\S.{0,80}\s*$/.test(selection.toString())) return null;
  const range = selection.getRangeAt(0);
  const start = range.startContainer instanceof Element ? range.startContainer : range.startContainer.parentElement;
  const row = start.closest(".screen .line");
  const file = start.closest("pre[data-file]");
  let place;
  if (row) {
    const [before, after] = around(row, range);
    place = { offset: new URL(row.firstChild.href).searchParams.get("at"), before, after };
  } else if (file) {
    const [above, below] = around(file, range).map((text) => text.split("\n"));
    place = { file: file.dataset.file, line: above.length, before: above.at(-1), after: below[0] };
  }
  if (!place || place.before.length > LONGEST_LINE) return null;
  return { ...place, after: place.after.slice(0, 100) };
}

export function mount(element, signal) {
  const offer = element.querySelector("[data-offer]");
  const dialog = element.querySelector("dialog");
  const part = (name) => dialog.querySelector(`[data-part=${name}]`);
  const { name, take } = dialog.querySelector("form").elements;
  let place = null;
  let answer = null;
  let asking;

  function show() {
    const choice = answer.choices[take.selectedIndex];
    let problem = "";
    if (!NAME.test(name.value)) problem = "Use letters, digits, _ and -, and begin with a letter.";
    else if (answer.taken.includes(name.value)) problem = "This task has a result of that name already.";
    const entry = `${name.value}: ${choice.rule}`;
    const hasResults = "hasResults" in element.dataset;
    const text = hasResults ? entry : `results: {${entry}}`;
    part("name-problem").textContent = problem;
    part("entry").textContent = text;
    part("value").textContent = choice.value;
    part("copy").dataset.copy = text;
    part("copy").disabled = part("rerun").disabled = Boolean(problem);
  }

  function showAnswer(isShown) {
    for (const own of ["answer", "copy", "rerun"]) part(own).hidden = !isShown;
  }

  async function ask(question) {
    asking?.abort();
    const own = (asking = new AbortController());
    part("status").textContent = "Checking what reads it…";
    showAnswer(false);
    dialog.showModal();
    const query = new URLSearchParams({ attempt: element.dataset.attempt, ...question });
    const reply = await fetch(`${element.dataset.path}result-entry/?${query}`, { signal: own.signal })
      .then((response) => response.json())
      .catch(() => ({ problem: "The server didn't answer, or you are signed out. Try again." }));
    if (own.signal.aborted) return;
    part("status").textContent = reply.problem ?? reply.caveat;
    if (reply.problem) return;
    answer = reply;
    name.value = answer.name;
    take.replaceChildren(...answer.choices.map(({ text }) => new Option(text)));
    take.parentNode.hidden = answer.choices.length === 1;
    part("count").textContent = `Of the ${answer.count.toLocaleString("en")} values like it, take`;
    showAnswer(true);
    show();
    part("copy").focus();
  }

  function follow() {
    if (dialog.open) return;
    place = selected();
    offer.hidden = !place;
    if (!place) return;
    const { left, bottom } = getSelection().getRangeAt(0).getBoundingClientRect();
    offer.style.left = `${Math.max(8, Math.min(left, innerWidth - offer.offsetWidth - 8))}px`;
    offer.style.top = `${Math.max(8, Math.min(bottom + 6, innerHeight - offer.offsetHeight - 8))}px`;
  }

  document.addEventListener("selectionchange", follow, { signal });
  document.addEventListener("scroll", () => place && follow(), { signal, capture: true });
  offer.onpointerdown = (event) => event.preventDefault(); // which would drop the selection
  offer.onclick = () => {
    offer.hidden = true;
    ask(place);
  };
  function askForColumn({ target }) {
    const heading = target.closest("[data-result-column]");
    if (heading) ask({ file: heading.closest("[data-file]").dataset.file, column: heading.dataset.resultColumn });
  }
  document.addEventListener("click", askForColumn, { signal });
  dialog.oninput = show;
  part("rerun").onclick = () => {
    const entry = new URLSearchParams({ result: name.value, rule: answer.choices[take.selectedIndex].rule });
    location.assign(`${part("rerun").dataset.address}&${entry}`);
  };
}
