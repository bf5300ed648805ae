// Makes a part of the page equal to a fresh copy, and reuses the nodes that are there. A reused node keeps its focus,
// its scroll position and whatever the reader typed or checked in it.

const READERS_ATTRIBUTES = new Set(["open", "style", "aria-disabled"]);

// Forms, links and fields have keys of their own, so that text typed for one request never ends up in another's form.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return null;
  const names = ["data-key", "id", "action", "formaction", "href", "name"];
  const attribute = names.find((name) => node.hasAttribute(name));
  if (!attribute) return null;
  const choice = node.matches("[type=checkbox], [type=radio], button") ? node.getAttribute("value") : "";
  return `${node.nodeName} ${node.getAttribute(attribute)} ${choice}`;
}

function keysWithin(node) {
  return [...(node.querySelectorAll?.("[data-key], [id], form[action]") ?? [])].map(keyOf);
}

// These are the ways to recognise a node, the surest first. Each gives the labels that a node goes by.
const LABELLERS = [
  (node) => (keyOf(node) ? [keyOf(node)] : []),
  (node) => (keyOf(node) ? [] : keysWithin(node).map((key) => `${node.nodeName} ${key}`)),
  (node) => (keyOf(node) ? [] : [`${node.nodeName} ${node.getAttribute?.("class")}`]),
  (node) => (keyOf(node) ? [] : [node.nodeName]),
];

// Returns a map from each fresh node to the old node that stands for it, if there is one.
function pairUp(oldNodes, freshNodes) {
  const pairs = new Map();
  const unpaired = new Set(oldNodes);
  for (const labelsOf of LABELLERS) {
    const candidates = new Map();
    for (const old of unpaired) {
      for (const label of labelsOf(old)) {
        if (!candidates.has(label)) candidates.set(label, []);
        candidates.get(label).push(old);
      }
    }
    for (const fresh of freshNodes.filter((node) => !pairs.has(node))) {
      const alike = labelsOf(fresh).flatMap((label) => candidates.get(label) ?? []);
      const old = alike.find((node) => unpaired.has(node));
      if (old) pairs.set(fresh, old);
      unpaired.delete(old);
    }
  }
  return pairs;
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// `pinned` is a button that the reader points at. If its part of the page has gone, that part stays as an inactive
// placeholder, so that the next item's button does not slide into its place.
function patch(old, fresh, pinned) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return; // A value may have thousands of lines.
  patchAttributes(old, fresh);
  if (old.hasAttribute("data-steady")) return patchSteadyList(old, fresh);
  const freshNodes = [...fresh.childNodes];
  const oldNodes = [...old.childNodes].filter((node) => !node.hasAttribute?.("data-keep"));
  const pairs = pairUp(oldNodes, freshNodes);
  const reused = new Set(pairs.values());
  for (const node of oldNodes.filter((each) => !reused.has(each))) {
    if (pinned && node.contains(pinned)) node.setAttribute("data-gone", "");
    else node.remove();
  }
  let position = old.firstChild;
  for (const node of freshNodes) {
    while (position?.matches?.("[data-keep], [data-gone]") && !reused.has(position)) position = position.nextSibling;
    const match = pairs.get(node);
    if (match === position) position = position.nextSibling;
    else old.insertBefore(match ?? node, position);
    if (match) patch(match, node, pinned);
  }
}

// Someone who has read an item must find that very item where it was. So no item goes, moves or changes its height,
// and new ones come last.
function patchSteadyList(list, freshList) {
  const freshItems = new Map([...freshList.children].map((item) => [item.id, item]));
  for (const item of [...list.children]) {
    if (freshItems.has(item.id)) patchSteadyItem(item, freshItems.get(item.id));
    else if (item.dataset.item) item.setAttribute("data-gone", "");
    else item.remove(); // It is the note that the list is empty.
    freshItems.delete(item.id);
  }
  list.append(...[...freshItems.values()].filter((item) => item.dataset.item || !list.children.length));
}

function patchSteadyItem(item, freshItem) {
  item.removeAttribute("data-gone");
  const nameOf = (block) => `${block.nodeName} ${block.className}`;
  const freshBlocks = new Map([...freshItem.children].map((block) => [nameOf(block), block]));
  for (const block of [...item.children].filter((each) => freshBlocks.has(nameOf(each)))) {
    const heightOf = () => block.getBoundingClientRect().height;
    const height = heightOf();
    patch(block, freshBlocks.get(nameOf(block)), null);
    if (Math.abs(heightOf() - height) > 0.1) Object.assign(block.style, { height: `${height}px`, overflowY: "auto" });
  }
}
