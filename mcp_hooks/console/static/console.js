// Every page works without this. It shows times in the reader's zone, and keeps marked parts of a page current.

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  }
}

// Nothing is replaced under a keyboard's focus, a selection, or a pointer that is about to click.
function isInUse(part) {
  const pointing = matchMedia("(hover: hover)").matches && part.querySelector("a:hover, button:hover");
  return part.contains(document.activeElement) || !getSelection().isCollapsed || pointing;
}

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok || response.redirected) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  showLocalTimes(page);
  if (document.querySelector("[data-reload-on-change]") && !page.querySelector("[data-reload-on-change]")) {
    return location.reload();
  }
  for (const selector of ["[data-live]", ".top nav"]) {
    const [old, fresh] = [document.querySelector(selector), page.querySelector(selector)];
    if (old && fresh && old.innerHTML !== fresh.innerHTML && !isInUse(old)) old.replaceChildren(...fresh.childNodes);
  }
}

async function keepCurrent() {
  if (!document.hidden && document.getElementById("live")?.checked !== false) await refresh().catch(() => {});
  setTimeout(keepCurrent, 2000);
}

showLocalTimes(document);
if (document.querySelector("[data-live], [data-reload-on-change]")) setTimeout(keepCurrent, 1000);
