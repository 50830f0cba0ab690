// An element with data-component="NAME" is run by NAME.js, which is fetched only on pages that have one.
// Its `mount(element, signal)` is called once. The signal aborts when the element leaves the page.

const mounted = new Map();

export function mountComponents() {
  for (const [element, controller] of mounted) {
    if (element.isConnected) continue;
    controller.abort();
    mounted.delete(element);
  }
  for (const element of document.querySelectorAll("[data-component]")) {
    if (mounted.has(element)) continue;
    const controller = new AbortController();
    mounted.set(element, controller);
    import(`./${element.dataset.component}.js`).then(({ mount }) => {
      if (!controller.signal.aborted) mount(element, controller.signal);
    });
  }
}

/** A new element. Strings among its children stay text. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
