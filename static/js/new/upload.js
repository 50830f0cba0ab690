// Makes a snapshot of a folder or an archive, and offers the workflow files in it.

import { tar } from "./tar.js";

const CLUTTER = /(^|\/)(\.git|\.venv|__pycache__|node_modules|\.DS_Store)(\/|$)/;
const PROGRAM = /^(#!|\x7fELF)/; // a browser tells no run bits
const SEARCHED_PAGES = 20;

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
function send(body, csrf, onprogress) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("POST", "/api/v1/snapshots/");
    request.setRequestHeader("X-CSRFToken", csrf);
    request.setRequestHeader("Content-Type", "application/x-tar");
    request.upload.onprogress = onprogress;
    request.onerror = () => reject(new Error("the connection was lost"));
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else reject(new Error(request.response?.detail ?? `the server answered ${request.status}`));
    };
    request.send(body);
  });
}

async function workflowsIn(snapshot) {
  const found = [];
  let address = `/api/v1/snapshots/${snapshot}/files/?limit=1000`;
  for (let pages = 0; address && pages < SEARCHED_PAGES; pages += 1) {
    const { results, next } = await (await fetch(address)).json();
    found.push(...results.filter(({ path, sha256 }) => sha256 && /\.ya?ml$/.test(path) && !/(^|\/)\./.test(path)));
    address = next && new URL(next).pathname + new URL(next).search;
  }
  return found;
}

export function mount(element) {
  const form = element.closest("form");
  const status = element.querySelector("[role=status]");
  const select = element.querySelector("select");
  const fields = form.elements;
  let edited = Boolean(fields.from.value); // then no upload replaces the workflow unasked

  async function load() {
    if (!select.value) return;
    const path = select.selectedOptions[0].text;
    const detail = await (await fetch(`/api/v1/blobs/${select.value}/`)).text();
    fields.file.value = path.split("/").pop();
    fields.directory.value = path.split("/").slice(0, -1).join("/");
    form.dispatchEvent(new CustomEvent("workflow", { detail }));
    form.dispatchEvent(new Event("input"));
  }

  async function upload(input) {
    status.textContent = "Reading…";
    const { body, secrets } = input.webkitdirectory ? await pack([...input.files], element.dataset) : { body: input.files[0], secrets: [] };
    if (body.size > 2 * element.dataset.mostBytes) throw new Error("it is over the server's limit on a snapshot");
    const snapshot = await send(body, fields.csrfmiddlewaretoken.value, ({ loaded, total }) => {
      status.textContent = `Uploading… ${Math.floor((100 * loaded) / total)}%`;
    });
    secrets.push(...snapshot.left_out.map(({ path }) => path));
    secrets.sort();
    fields.snapshot.value = snapshot.id;
    fields.times.value = snapshot.times;
    fields.secrets.value = secrets.join("\n");
    const workflows = await workflowsIn(snapshot.id);
    select.replaceChildren(new Option("Choose…", ""), ...workflows.map(({ path, sha256 }) => new Option(path, sha256)));
    select.parentNode.hidden = !workflows.length;
    if (workflows.length === 1 && !edited) select.selectedIndex = 1;
    await load();
    const leftOut = secrets.length ? ` Left out as secrets: ${secrets.slice(0, 10).join(", ")}` : "";
    status.textContent = `Uploaded ${snapshot.file_count} file${snapshot.file_count === 1 ? "" : "s"}.${leftOut}`;
  }

  form.addEventListener("keydown", ({ target }) => (edited ||= Boolean(target.closest(".ace_editor"))), true);
  select.onchange = load;
  for (const input of element.querySelectorAll("[type=file]")) {
    input.onchange = async () => {
      if (!input.files.length) return;
      fields.snapshot.value = "";
      await upload(input).catch(({ message }) => (status.textContent = `The upload failed: ${message}`));
      input.value = "";
      form.dispatchEvent(new Event("input"));
    };
  }
}
