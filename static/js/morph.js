// Makes an element match a newly rendered one by changing only what differs, so that focus, scroll
// positions, selected text, typed text and open menus all survive. data-keep leaves an element alone.

export function morph(current, wanted) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== wanted.nodeValue) current.nodeValue = wanted.nodeValue;
  } else if (!current.hasAttribute("data-keep") && !current.isEqualNode(wanted)) {
    copyAttributes(current, wanted);
    morphChildren(current, wanted);
  }
}

function copyAttributes(current, wanted) {
  for (const { name, value } of wanted.attributes) {
    if (name !== "open" && current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) current.removeAttribute(name);
  }
}

// A form's `id` property can be shadowed by one of its fields.
const idOf = (node) => node.getAttribute?.("id");

export function morphChildren(parent, wanted) {
  const staying = new Set([...wanted.children].map(idOf));
  const byId = new Map();
  const byKind = new Map();
  for (const child of [...parent.childNodes]) {
    const id = idOf(child);
    if (id && !staying.has(id)) child.remove();
    else if (id) byId.set(id, child);
    else if (byKind.has(child.nodeName)) byKind.get(child.nodeName).push(child);
    else byKind.set(child.nodeName, [child]);
  }
  const children = [...wanted.childNodes].map((child) => {
    const twin = idOf(child) ? byId.get(idOf(child)) : byKind.get(child.nodeName)?.shift();
    if (twin?.nodeName !== child.nodeName) return child;
    morph(twin, child);
    return twin;
  });
  const kept = new Set(children);
  for (const child of [...parent.childNodes]) if (!kept.has(child)) child.remove();
  arrange(parent, children);
}

// Moving an element resets its focus and scroll position, so text moves around elements, never the reverse.
function arrange(parent, children) {
  let cursor = parent.firstChild;
  for (const child of children) {
    if (child.nodeType === Node.ELEMENT_NODE && child.parentNode === parent) {
      while (cursor && cursor.nodeType !== Node.ELEMENT_NODE) {
        const text = cursor;
        cursor = cursor.nextSibling;
        text.remove();
      }
    }
    if (child === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(child, cursor);
  }
}
