// Beside "Find the cause": what the search would cost. A dry run can take a while, so the page doesn't wait for it.

export function mount(form, signal) {
  const words = form.querySelector("[role=status]");
  let asked;

  async function renew() {
    const fields = new FormData(form);
    fields.delete("csrfmiddlewaretoken");
    fields.delete("once");
    const query = new URLSearchParams(fields).toString();
    if (query === asked) return;
    asked = query;
    words.textContent = "Estimating…";
    const response = await fetch(`${form.dataset.source}?${query}`, { signal }).catch(() => null);
    const html = response?.ok && !response.redirected ? await response.text() : "";
    if (query === asked) words.innerHTML = html;
  }

  form.addEventListener("change", renew, { signal });
  document.addEventListener("refreshed", renew, { signal }); // the tolerances may have changed
  renew();
}
