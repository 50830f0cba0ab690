// Asking the server without leaving the page, so that no failure takes what was typed.

const PATIENCE_MS = 120000;

/** There was no answer to the question. Its message ends a sentence. */
export class Unanswered extends Error {}

/** Signing in again, in any tab, changes the token that the page was rendered with. */
export function csrfToken() {
  return document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1] ?? document.querySelector("[name=csrfmiddlewaretoken]").value;
}

export function fieldsOf(form) {
  const fields = new URLSearchParams(new FormData(form));
  fields.delete("csrfmiddlewaretoken");
  return fields;
}

/** The answer's text. With `fields`, it is a POST. */
export async function ask(address, fields, accept = "text/html") {
  const options = {
    method: fields ? "POST" : "GET",
    body: fields && new URLSearchParams(fields),
    headers: { Accept: accept, "X-CSRFToken": csrfToken() },
    redirect: "manual", // the only one leads to the sign-in page
    signal: AbortSignal.timeout(PATIENCE_MS),
  };
  let response;
  let text;
  try {
    response = await fetch(address, options);
    text = await response.text();
  } catch {
    throw new Unanswered("the server can't be reached.");
  }
  if (response.type === "opaqueredirect" || response.status === 403) {
    throw new Unanswered("you are signed out. Reload to sign in; your draft is kept.");
  }
  if (!response.ok) throw Object.assign(new Unanswered(`the server answered ${response.status}.`), { status: response.status });
  return text;
}

export async function askJson(address, fields) {
  return JSON.parse(await ask(address, fields, "application/json"));
}
