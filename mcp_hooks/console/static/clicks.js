// Sees to it that a click reaches only the control that the reader aimed at, and that a form is sent once.

const SETTLE_MS = 600; // Systems count two clicks within half a second as a double click.
const NEAR_PX = 30;
const CONTROLS = "a[href], button, input:not([type=hidden]), select, textarea, summary";
const settling = new WeakMap();
const sentForms = new WeakSet();
let pointer = null;

function controlUnderPointer() {
  return pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(CONTROLS);
}

function isNear(control, point) {
  const box = control.getBoundingClientRect();
  const across = box.left - NEAR_PX < point.x && point.x < box.right + NEAR_PX;
  return across && box.top - NEAR_PX < point.y && point.y < box.bottom + NEAR_PX;
}

function letSettle(control) {
  clearTimeout(settling.get(control));
  control.setAttribute("aria-disabled", "true");
  settling.set(control, setTimeout(() => control.removeAttribute("aria-disabled"), SETTLE_MS));
}

// Scrolls so that `anchor` is at `top` again. Where the page cannot scroll that far, blank space makes up the rest.
function holdInPlace(anchor, top) {
  const main = document.querySelector("main");
  const drift = () => anchor.getBoundingClientRect().top - top;
  if (Math.abs(drift()) < 1 || !main.contains(anchor)) return;
  main.style.marginTop = "";
  if (drift() > 0) document.body.style.minHeight = `${scrollY + innerHeight + drift()}px`;
  scrollBy(0, drift());
  if (drift() <= -1) main.style.marginTop = `${-drift()}px`;
}

// What is being read counts for more than where the pointer rests.
function steadyItemInView() {
  return [...document.querySelectorAll("[data-steady] > [data-item]")].find((item) => {
    const box = item.getBoundingClientRect();
    return box.bottom > 0 && box.top < innerHeight;
  });
}

// Runs `change`, which alters the page, and keeps the control under the pointer where it is. A finger gives no warning
// of where it will land, so every button that appeared or moved ignores clicks for a moment.
function changeSteadily(change) {
  const pointed = controlUnderPointer();
  const focused = document.activeElement;
  const anchor = steadyItemInView() ?? pointed ?? (focused.matches("input, textarea") ? focused : null);
  const top = anchor?.getBoundingClientRect().top;
  const buttons = () => [...document.querySelectorAll("button")];
  const places = new Map(buttons().map((button) => [button, button.getBoundingClientRect()]));

  change(pointed?.matches("button") ? pointed : null);

  if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
  if (anchor?.isConnected) holdInPlace(anchor, top);
  else document.querySelector("main").style.marginTop = "";
  for (const button of buttons()) {
    const [before, now] = [places.get(button), button.getBoundingClientRect()];
    if (!before || Math.hypot(now.x - before.x, now.y - before.y) > 4) letSettle(button);
  }
  const arrived = controlUnderPointer();
  if (arrived && arrived !== pointed) letSettle(arrived);
}

// The first click of a double click may have loaded this page. The previous page wrote down where that click was.
function settleAfterLoad() {
  const click = JSON.parse(sessionStorage.getItem("click"));
  sessionStorage.removeItem("click");
  if (!click || Date.now() - click.at > 5000) return;
  for (const control of document.querySelectorAll(click.wasButton ? CONTROLS : "button")) {
    if (isNear(control, click)) letSettle(control);
  }
}

function guardClick(event) {
  const control = event.target.closest(CONTROLS);
  if (!control) return;
  const isByPointer = event.detail > 0;
  const isRepeat = event.detail > 1 && control.matches("button");
  const isUnsettled = document.readyState === "loading" || control.hasAttribute("aria-disabled");
  if (isRepeat || (isByPointer && isUnsettled) || control.closest("[data-gone]")) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else if (isByPointer) {
    const click = { x: event.clientX, y: event.clientY, at: Date.now(), wasButton: control.matches("button, .button") };
    sessionStorage.setItem("click", JSON.stringify(click));
  }
}

// The server refuses a repeated form too. Stopping the repeat here lets the reader see the first one's answer.
function guardSubmit(event) {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  if (sentForms.has(form)) return event.preventDefault();
  sentForms.add(form);
  setTimeout(() => sentForms.delete(form), 10000); // The reader may have stopped the load.
  if (document.querySelector("[data-steady]") && form.closest("main")) {
    event.preventDefault();
    sendInPlace(form, event.submitter).finally(() => sentForms.delete(form));
  }
}

document.addEventListener("pointermove", (event) => {
  pointer = event.pointerType === "touch" ? null : { x: event.clientX, y: event.clientY };
});
document.documentElement.addEventListener("pointerleave", () => (pointer = null));
document.addEventListener("click", guardClick, true);
document.addEventListener("submit", guardSubmit);
document.addEventListener("DOMContentLoaded", settleAfterLoad);
