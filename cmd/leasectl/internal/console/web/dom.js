// Builds the page. A string only ever becomes a text node or an attribute's value, never markup.

// h makes an element. An attribute that starts with "on" is a listener, and one that is false is left out.
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

// present lets a list of children have conditions in it, such as `failed && h(...)`.
const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);

let pointerIsDown = false;
addEventListener("pointerdown", () => (pointerIsDown = true));
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(type, () => (pointerIsDown = false));

// fill replaces an element's children without getting in the user's way. It keeps the focus on
// the same link or button, and does nothing while the user clicks there or has selected text.
export function fill(element, ...children) {
  const fresh = h("div", {}, children);
  const selection = getSelection();
  const inUse = (pointerIsDown && element.matches(":hover")) || (!selection.isCollapsed && element.contains(selection.anchorNode));
  if (inUse || fresh.innerHTML === element.innerHTML) return;

  const focused = element.contains(document.activeElement) && identity(document.activeElement);
  const scrolled = [...element.querySelectorAll(".scrolls")].map((box) => box.scrollLeft);
  element.replaceChildren(...fresh.childNodes);
  element.querySelectorAll(".scrolls").forEach((box, i) => (box.scrollLeft = scrolled[i] ?? 0));
  if (focused) [...element.querySelectorAll("a, button")].find((e) => identity(e) === focused)?.focus({ preventScroll: true });
}

const identity = (element) => element.getAttribute("href") ?? element.ariaLabel ?? element.textContent;

// live is a place for what refreshes. It fades while Redis is away.
export const live = (...children) => h("div", { class: "live" }, children);

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const badge = (text, tone = "", title) => h("span", { class: `badge ${tone}`, title }, text);
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}` }, children);
export const quiet = (...children) => h("p", { class: "quiet" }, children);
export const code = (text) => h("code", {}, text);
export const field = (label, input, hint) => h("label", {}, h("span", {}, label), input, hint && h("small", { class: "quiet" }, hint));
export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);

// table takes columns of {title, cell, class}, where cell makes the content for a row.
// In a narrow window each row of a stacking table becomes a block.
export function table(columns, rows, { stacks = false } = {}) {
  return h("div", { class: "scrolls" }, h("table", { class: stacks && "stacks" },
    h("thead", {}, h("tr", {}, columns.map((c) => h("th", { scope: "col", class: c.class }, c.title)))),
    h("tbody", {}, rows.map((row) =>
      h("tr", {}, columns.map((c) => h("td", { class: c.class, "data-title": c.title }, c.cell(row))))))));
}

// facts takes pairs of a name and a value.
export const facts = (...pairs) => h("dl", {}, pairs.filter(Boolean).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export const stat = (title, value, tone = "") =>
  h("div", { class: `stat ${tone}` }, h("span", { class: "quiet" }, title), h("strong", {}, value));

let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 6000);
}
