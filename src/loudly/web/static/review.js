// The review works without this. It adds `j` and `k`, and keeps the draft while the reviewer types.
const reviewForm = document.getElementById("review");
const keptLine = document.getElementById("kept");
const edits = reviewForm.elements.edits;
let keptEdits = edits.value;
let keepTimer;
// The server's last answer was not a yes, so leaving the page would lose something.
let atRisk = false;

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("#review [type=checkbox]")) {
    // It would press the form's first button, which on the last page saves the review.
    event.preventDefault();
    return reviewForm.requestSubmit();
  }
  const typing = event.target.matches("textarea, select, input:not([type=checkbox], [type=radio])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !["j", "k"].includes(event.key)) return;
  document.querySelector(`button[data-key="${event.key}"]`)?.click();
});

function keepSoon(milliseconds) {
  clearTimeout(keepTimer);
  keepTimer = setTimeout(keepDraft, milliseconds);
}

async function keepDraft() {
  const sent = edits.value;
  if (sent === keptEdits) return;
  const body = new URLSearchParams([...new FormData(reviewForm), ["go", "keep"]]);
  // A request that outlives its page may hold 64 KiB.
  const keepalive = String(body).length < 30000;
  const response = await fetch(reviewForm.action, { method: "POST", body, keepalive }).catch(() => null);
  const said = (await response?.text().catch(() => null)) ?? "The server cannot be reached.";
  // 422: it is kept, but the draft is no longer what this page shows.
  const outdated = response?.status === 422;
  atRisk = !response?.ok && !outdated;
  keptLine.classList.toggle("error", !response?.ok);
  if (atRisk) {
    keptLine.textContent = `Not kept yet. ${said}`;
    return keepSoon(2000);
  }
  keptEdits = sent;
  if (outdated) reviewForm.removeEventListener("input", keepAfterPause);
  if (outdated) keptLine.textContent = "This draft has changed elsewhere. Press any button to see it with your edits.";
  else if (sent === edits.value) keptLine.textContent = "Your draft is kept. It is not a review until you save it.";
}

function keepAfterPause() {
  if (!atRisk) keptLine.textContent = "Keeping your draft…";
  keepSoon(400);
}

reviewForm.addEventListener("input", () => edits.value++);
reviewForm.addEventListener("input", keepAfterPause);
reviewForm.addEventListener("submit", async (event) => {
  // The form itself carries the edits.
  if (!atRisk) return void (keptEdits = edits.value);
  // Sent to a server that is away, it would leave an error page in place of the notes.
  event.preventDefault();
  await keepDraft();
  if (!atRisk) reviewForm.requestSubmit(event.submitter);
});
// Before the next page is asked for, so that a reload shows what was typed last.
addEventListener("beforeunload", (event) => {
  if (atRisk) event.preventDefault();
  keepDraft();
});
document.addEventListener("visibilitychange", keepDraft);
