// The requests' cards: keys that move and decide, and typed reasons that outlast a reload or a login.

const cards = () => [...document.querySelectorAll(".approval")];
const reasonOf = (card) => card.querySelector("[name=reason]");
const tickOf = (card) => card.querySelector("[type=checkbox]");

// Goes to the nearest card that is still open. The first press goes to the first such card in view.
function move(card, step) {
  const all = step > 0 ? cards() : cards().reverse();
  const ahead = card ? all.slice(all.indexOf(card) + 1) : cards().filter((each) => each.getBoundingClientRect().bottom > 0);
  const next = ahead.find(reasonOf);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "start" });
}

// A key decides only the card that has the focus, and the focus stays, so a second press cannot reach another request.
function press(card, value) {
  const button = card.querySelector(`.decide [value=${value}]`);
  const box = card.getBoundingClientRect();
  if (box.bottom > 0 && box.top < innerHeight && !card.hasAttribute("data-gone")) button?.click();
}

const CARD_KEYS = {
  y: (card) => press(card, "approve"),
  n: (card) => press(card, "deny"),
  r: (card) => reasonOf(card)?.focus(),
  x: (card) => tickOf(card)?.click(),
  o: (card) => card.querySelectorAll(".arguments details").forEach((fold) => fold.toggleAttribute("open")),
};

document.addEventListener("keydown", (event) => {
  const card = event.target.closest(".approval");
  if (event.key === "Escape") return card?.focus({ preventScroll: true });
  const isTyping = event.target.matches("input:not([type=checkbox]), select, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !cards().length) return;
  if (event.key === "j" || event.key === "k") move(card, event.key === "j" ? 1 : -1);
  else if (card && Object.hasOwn(CARD_KEYS, event.key) && !event.repeat) CARD_KEYS[event.key](card);
  else return;
  event.preventDefault();
});

// A decided card loses its buttons, and the focus would fall back to the top of the page.
document.addEventListener("submit", (event) => event.target.closest(".approval")?.focus({ preventScroll: true }));

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "several") return;
  for (const card of cards().filter((each) => tickOf(each)?.checked)) {
    formData.set(`reason:${card.dataset.item}`, reasonOf(card).value);
  }
}, true);

document.addEventListener("input", (event) => {
  const card = event.target.closest(".approval");
  if (!card) return;
  sessionStorage.setItem(card.id, JSON.stringify({ reason: reasonOf(card)?.value, isTicked: tickOf(card)?.checked }));
});

// An update too can bring a card's fields back empty, as when a grant that covered its request is revoked.
function restoreDrafts() {
  for (const card of cards().filter(reasonOf)) {
    const draft = JSON.parse(sessionStorage.getItem(card.id)) ?? {};
    reasonOf(card).value ||= draft.reason ?? "";
    if (tickOf(card)) tickOf(card).checked = Boolean(draft.isTicked);
  }
}

document.addEventListener("DOMContentLoaded", restoreDrafts);
document.addEventListener("page-updated", restoreDrafts);
