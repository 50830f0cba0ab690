// Has "Edit and rerun" open the editor at the line that is marked.

export function mount(card, signal) {
  const link = card.querySelector("[data-edit]");
  if (!link) return;
  function follow() {
    const address = new URL(link.href);
    const line = location.hash.match(/^#L(\d+)$/)?.[1];
    if (line) address.searchParams.set("line", line);
    link.href = address;
  }
  window.addEventListener("hashchange", follow, { signal });
  document.addEventListener("refreshed", follow, { signal });
  follow();
}
