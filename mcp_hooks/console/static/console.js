// Keeps every page current, and guards its buttons. Every page also works without this script.
//
// How a template uses it:
// - Every page is fetched again every two seconds and patched in place. A template marks nothing as live.
// - Give each item of a list that can change (a row, a card) a `data-key` that is unique among its siblings, or an `id`.
//   The item then keeps its focus, typed text, checked boxes and open <details>, wherever it moves.
// - Put `ui.hidden()` in every POST form, or use `ui.button()`. The form then acts once, however often it is sent.
// - A button that has just appeared or moved has `aria-disabled` for a moment, and ignores clicks meanwhile.
// - An item that goes while the pointer is on its button stays, inactive and with `data-gone`, until the pointer leaves.
// - An element with `data-keep` is left alone.
// - In a list with `data-steady`, each child with `data-item` keeps its place and height until the page is reloaded.
//   The server gets their values in the header `Shown-Items`, and the page's forms are sent without a reload.
// - A checkbox with the id `live` lets the reader hold the page still.

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    const dateStyle = time.dataset.local === "time" ? undefined : "medium";
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle, timeStyle: "medium" });
  }
}

// The server reads typed times, and draws the charts, in this zone.
const ZONE = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
const HOME = new URL("..", document.currentScript.src).pathname.slice(0, -1);
document.cookie = `zone=${ZONE}; path=${HOME}; samesite=lax${location.protocol === "https:" ? "; secure" : ""}`;

const VISIBLE_MS = 2000;
const HIDDEN_MS = 5000;
const PATIENCE_MS = 10000;
let updatedAt = new Date();
let timer = null;
let isFetching = false;
let formsAnswered = 0;

// `cause` is "away", "ended", or null if the page is current.
function showStale(cause) {
  const banner = document.getElementById("stale");
  banner.hidden = !cause;
  banner.querySelector("time").textContent = updatedAt.toLocaleTimeString();
  for (const part of banner.querySelectorAll("[data-cause]")) part.hidden = part.dataset.cause !== cause;
  document.body.classList.toggle("is-stale", Boolean(cause));
  if (!cause) return;
  document.title = `Not updating · ${document.title.replace(/^(Not updating · |\(\S+\) )/, "")}`;
  // "Just now" would soon be untrue.
  for (const time of document.querySelectorAll("main time[datetime]")) time.dataset.local = "date and time";
  showLocalTimes(document);
}

const MOST_ITEMS_NAMED = 100;

async function fetchPage(address, options) {
  const items = [...document.querySelectorAll("[data-steady] > [data-item]")].map((item) => item.dataset.item);
  const headers = { ...options.headers, "Shown-Items": items.slice(-MOST_ITEMS_NAMED).join(" ") };
  const response = await fetch(address, { ...options, headers });
  return [response.status, new DOMParser().parseFromString(await response.text(), "text/html")];
}

function showPage(page) {
  showLocalTimes(page);
  changeSteadily((pinned) => {
    if (page.querySelector("main > [role=status]")) document.querySelector("main > [role=status]")?.remove();
    for (const part of [".top", "main"]) patch(document.querySelector(part), page.querySelector(part), pinned);
  });
  document.body.dataset.title = page.body.dataset.title;
  updatedAt = new Date();
  document.dispatchEvent(new Event("page-updated"));
}

function showWaiting(page) {
  const waiting = Number(page.body.dataset.waiting);
  document.title = (waiting ? `(${waiting}) ` : "") + document.body.dataset.title;
  showStale(null);
}

async function refresh() {
  const onlyTitle = document.hidden || document.getElementById("live")?.checked === false;
  const headers = { "Live-Update": onlyTitle ? "title" : "page" };
  const answeredBefore = formsAnswered;
  const [status, page] = await fetchPage(location.href, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (status === 401) return showStale("ended");
  // A reverse proxy answers with a page of its own when the server is away.
  if (status >= 500 || !page.getElementById("stale")) return showStale("away");
  if (formsAnswered !== answeredBefore) return; // The form's answer is newer than this page.
  if (!onlyTitle) showPage(page);
  showWaiting(page);
}

// A reload would lay the page out anew, and put another item where the reader saw the next one.
async function sendInPlace(form, button) {
  try {
    const body = new URLSearchParams(new FormData(form, button));
    const [status, page] = await fetchPage(form.action, { method: "POST", body });
    if (status === 401) return showStale("ended");
    if (status !== 200) return showRefusal(page);
    formsAnswered += 1;
    showPage(page);
    showWaiting(page);
  } catch {
    showStale("away");
  }
}

// The server explains on a page of its own. Going there would lose what was typed here.
function showRefusal(page) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "status" });
  notice.dataset.keep = "";
  notice.textContent = page.querySelector(".empty p")?.firstChild.textContent ?? "That did not work.";
  document.querySelector("main > [role=status]")?.remove();
  document.querySelector("main").prepend(notice);
}

async function keepCurrent() {
  if (isFetching) return;
  clearTimeout(timer);
  isFetching = true;
  await refresh().catch(() => showStale("away"));
  isFetching = false;
  timer = setTimeout(keepCurrent, document.hidden ? HIDDEN_MS : VISIBLE_MS);
}

document.addEventListener("DOMContentLoaded", () => {
  showLocalTimes(document);
  if (!document.getElementById("stale")) return; // Nobody is logged in.
  timer = setTimeout(keepCurrent, VISIBLE_MS / 2);
  document.addEventListener("visibilitychange", keepCurrent);
});
