// A text area with line numbers, which can mark the line of a fault. Tab leaves it, as it does any field.

import { h } from "./dom.js";

export function newEditor({ label, oninput }) {
  const numbers = h("div", { class: "numbers", "aria-hidden": "true" });
  const mark = h("div", { class: "mark", hidden: true });
  const area = h("textarea", { id: "text", "aria-label": label, wrap: "off", spellcheck: "false", autocapitalize: "off" });
  const element = h("div", { class: "editor" }, numbers, mark, area);
  let lines = 0;

  function number() {
    const now = area.value.split("\n").length;
    if (now !== lines) numbers.textContent = Array.from({ length: (lines = now) }, (_, i) => i + 1).join("\n");
  }

  area.addEventListener("input", () => { number(); oninput(); });
  area.addEventListener("scroll", () => element.style.setProperty("--scrolled", `${area.scrollTop}px`));

  return {
    element,
    text: () => area.value,
    show(text, { readOnly }) {
      area.value = text;
      area.readOnly = readOnly;
      number();
    },
    // markLine takes 0 for none.
    markLine(line) {
      mark.hidden = !line;
      element.style.setProperty("--marked", line - 1);
    },
    goTo(line) {
      const all = area.value.split("\n");
      const start = all.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
      area.focus();
      area.setSelectionRange(start, start);
      area.scrollTop = (line - 4) * parseFloat(getComputedStyle(area).lineHeight);
    },
  };
}
