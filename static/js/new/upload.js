// Makes a snapshot of a folder or an archive, and offers the workflow files in it.

import { tell, withdraw } from "./notices.js";
import { askJson, csrfToken } from "./requests.js";
import { tar } from "./tar.js";

const CLUTTER = /(^|\/)(\.git|\.venv|__pycache__|node_modules|\.DS_Store)(\/|$)/;
const PROGRAM = /^(#!|\x7fELF)/; // a browser tells no run bits
const NO_TASKS = "tasks: []\n";

// The server would leave secrets out as well, but these never leave the user's machine.
async function pack(files, { secretName, privateKey, searchedBytes }) {
  const [members, secrets] = [[], []];
  for (const file of files) {
    const path = file.webkitRelativePath.replace(/^[^/]*\//, "");
    if (CLUTTER.test(path)) continue;
    const start = await file.slice(0, Number(searchedBytes)).text();
    if (path.match(secretName) || start.match(privateKey)) secrets.push(path);
    else members.push({ path, file, executable: PROGRAM.test(start) });
  }
  return { body: tar(members), secrets };
}

// Not `fetch`, which tells nothing of an upload's progress.
function send(body, onprogress) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("POST", "/api/v1/snapshots/");
    request.setRequestHeader("X-CSRFToken", csrfToken());
    request.setRequestHeader("Content-Type", "application/x-tar");
    request.upload.onprogress = onprogress;
    request.onerror = () => reject(new Error("the connection was lost"));
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else if ([401, 403].includes(request.status)) reject(new Error("you are signed out"));
      else reject(new Error(request.response?.detail ?? `the server answered ${request.status}`));
    };
    request.send(body);
  });
}

const folderOf = (path) => path.split("/").slice(0, -1).join("/");
const nameOf = (path) => path.split("/").pop();

function describe(name, count, secrets) {
  const leftOut = secrets.length ? ` Left out as secrets: ${secrets.slice(0, 10).join(", ")}` : "";
  return `${name}: uploaded ${count} file${count === 1 ? "" : "s"}.${leftOut}`;
}

export function takeUploads({ form, text, draft, before }) {
  const card = form.querySelector("#source");
  const status = card.querySelector("[role=status]");
  const select = card.querySelector("select");
  const fields = form.elements;
  const example = fields.from.value ? null : text.value;
  let workflows = [];
  let given = text.value; // the text that the user didn't type, which an upload may therefore replace
  let running = Promise.resolve();

  const survey = (snapshot, more) => {
    const query = { from: fields.from.value, file: fields.file.value, directory: fields.directory.value, ...more };
    return askJson(`/new/upload/${snapshot}/?${new URLSearchParams(query)}`);
  };

  function offer(found) {
    workflows = found;
    select.replaceChildren(new Option("None: the editor's own text", ""), ...workflows.map(({ path }) => new Option(path)));
    select.parentNode.hidden = !workflows.length;
    showChosen();
  }

  function showChosen() {
    const same = ({ path, text: written }) => written === text.value && folderOf(path) === fields.directory.value;
    select.value = workflows.find(same)?.path ?? "";
  }

  function load({ path, text: written }) {
    fields.file.value = nameOf(path);
    fields.directory.value = folderOf(path);
    given = written;
    text.replace(written);
    withdraw("upload");
    form.dispatchEvent(new Event("input"));
  }

  function chooseWorkflow() {
    const [likeliest] = workflows;
    const isTwin = likeliest && nameOf(likeliest.path) === fields.file.value;
    const isExample = text.value === example;
    if (isTwin) fields.directory.value = folderOf(likeliest.path);
    if (!likeliest && isExample) {
      given = NO_TASKS;
      text.replace(NO_TASKS);
      tell("upload", "warning", "The upload holds no workflow: none of its YAML or JSON files has tasks. Write one here.");
    } else if (!likeliest) {
      return;
    } else if (likeliest.text === text.value) {
      load(likeliest);
    } else if (text.value === given && (isTwin || !fields.from.value)) {
      load(likeliest);
      const others = workflows.length > 1 ? ` It holds ${workflows.length} workflows; choose another under Source.` : "";
      tell("upload", "running", `The editor now shows ${likeliest.path} from the upload.${others}`, { Dismiss: () => withdraw("upload") });
    } else {
      const actions = { [`Load ${nameOf(likeliest.path)}`]: () => load(likeliest), "Keep this text": () => withdraw("upload") };
      tell("upload", "warning", `${likeliest.path} in the upload differs from the editor's text, which is what will run.`, actions);
    }
  }

  // The fields change only once all has gone well, so a failure leaves the last upload whole.
  async function upload(files, isFolder) {
    status.textContent = "Reading…";
    const { body, secrets } = isFolder ? await pack(files, card.dataset) : { body: files[0], secrets: [] };
    if (body.size > 2 * card.dataset.mostBytes) throw new Error("it is over the server's limit on a snapshot");
    const snapshot = await send(body, ({ loaded, total }) => {
      status.textContent = `Uploading… ${Math.floor((100 * loaded) / total)}%`;
    });
    const found = await survey(snapshot.id, isFolder ? {} : { archive: "" });
    secrets.push(...snapshot.left_out.map(({ path }) => path));
    secrets.sort();
    const name = isFolder ? `${files[0].webkitRelativePath.split("/")[0]}/` : files[0].name;
    fields.snapshot.value = snapshot.id;
    fields.times.value = snapshot.times;
    fields.secrets.value = secrets.join("\n");
    fields.uploaded.value = describe(name, snapshot.file_count, secrets);
    fields.directory.value = found.directory;
    withdraw("upload");
    offer(found.workflows);
    chooseWorkflow();
  }

  function tellFailure({ message }) {
    const kept = fields.snapshot.value ? " The earlier upload is still the source." : "";
    const words = `The upload failed: ${message.replace(/\.$/, "")}.${kept}`;
    tell("upload", "failed", words, { Dismiss: () => withdraw("upload") });
  }

  async function take(files, isFolder) {
    card.ariaBusy = "true";
    await upload(files, isFolder).catch(tellFailure);
    card.ariaBusy = null;
    status.textContent = fields.uploaded.value;
    form.dispatchEvent(new Event("input"));
  }

  for (const input of card.querySelectorAll("[type=file]")) {
    input.onchange = () => {
      const files = [...input.files];
      input.value = "";
      if (files.length) running = running.then(() => take(files, input.webkitdirectory));
    };
  }
  select.addEventListener("input", () => select.value && load(workflows[select.selectedIndex - 1]));
  form.addEventListener("input", showChosen);
  before.push(() => {
    if (card.ariaBusy) throw new Error("The upload hasn't finished.");
  });
  draft.keep("upload", {
    read: () => fields.snapshot.value && { isGiven: text.value === given },
    write: (state) => {
      if (!state) return;
      if (state.isGiven) given = text.value;
      status.textContent = fields.uploaded.value;
      // If the server has lost the upload, the check says so.
      survey(fields.snapshot.value).then((found) => offer(found.workflows), () => {});
    },
  });
}
