// Changes only the nodes that differ, so focus, selection, scrolling and open folds stay as they are.
export function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  const opened = "opened" in old.dataset;
  // What was opened is kept, unless it is a call whose result has come since.
  if (opened && old.querySelector("h3")?.textContent === fresh.querySelector("h3")?.textContent) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const children = [...fresh.childNodes];
  const ids = new Set(children.map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of children) {
    const twin = child.id ? [...old.children].find((each) => each.id === child.id) : next?.id ? null : next;
    if (!twin) {
      old.insertBefore(child, next);
      continue;
    }
    while (next && next !== twin) [next] = [next.nextSibling, next.remove()];
    next = twin.nextSibling;
    patch(twin, child);
  }
  while (next) [next] = [next.nextSibling, next.remove()];
}
