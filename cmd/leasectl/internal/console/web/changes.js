// The log of changes.

import { call } from "./api.js";
import { badge, card, code, fill, h, live, quiet, table } from "./dom.js";
import { count, keyLink, limiterLink, time } from "./format.js";
import { refreshNow } from "./refresh.js";

export function changes() {
  const list = live(quiet("Loading…"));
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the changes", oninput: refreshNow });

  async function refresh() {
    const page = await call("changes", { filter: filter.value });
    fill(list,
      page.changes.length > 0 ? changesTable(page.changes) : h("p", {}, filter.value ? "No change mentions that." : "Nobody has changed a key or a rule yet."),
      quiet(`Redis keeps the last ${count(page.kept)} changes from the console and from `, code("leasectl"), ". Those that a program makes are in its own log."));
  }
  return { title: "Changes", content: card(null, h("div", { class: "heading" }, h("h1", {}, "Changes"), filter), list), refresh };
}

function target(change) {
  if (change.key) return [keyLink(change), h("span", { class: "quiet" }, " of "), limiterLink(change.limiter)];
  return change.limiter ? limiterLink(change.limiter) : h("a", { href: "#rules" }, "the rules");
}

const author = ({ user, host, via }) => [user || "unknown", h("span", { class: "quiet" }, host && `@${host}`, `, by ${via}`)];

export function changesTable(rows, { withTarget = true } = {}) {
  return table([
    { title: "When", class: "unbroken", cell: (change) => time(change.time) },
    { title: "Who", cell: author },
    { title: "What", class: "first", cell: (change) => [badge(change.action), change.detail] },
    withTarget && { title: "To", cell: target },
    { title: "Why", cell: (change) => change.note || null },
  ].filter(Boolean), rows, { stacks: true });
}
