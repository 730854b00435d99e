// Opens long content in place. Without this script, the same links lead to a page of their own.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-load]");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  const response = await fetch(link.href).catch(() => null);
  if (!response?.ok) return location.assign(link.href);
  const text = await response.text();
  let shown = link.previousElementSibling;
  if (link.dataset.load === "text") {
    // A live update leaves alone what the reader has opened.
    link.closest("[id]").dataset.opened = "";
    shown.textContent = text;
    link.remove();
  } else {
    const blocks = [...new DOMParser().parseFromString(text, "text/html").querySelector("#events").children];
    // In a step that has grown since, the batch reaches into the events below the link.
    for (const block of blocks) document.getElementById(block.id)?.remove();
    link.replaceWith(...blocks);
    shown = blocks[0] ?? shown;
  }
  shown.tabIndex = -1;
  shown.focus({ preventScroll: true });
});
