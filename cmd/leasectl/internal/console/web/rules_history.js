// The earlier versions of the rules, to read or to roll back to.

import { about, call } from "./api.js";
import { ask } from "./dialog.js";
import { badge, button, h, quiet, table, toast } from "./dom.js";
import { count, time } from "./format.js";
import { review } from "./rules_review.js";

export function historyTable(history) {
  if (history.length === 0) return quiet("Each version that is applied will be listed here.");
  const inForce = history[0].version;
  return table([
    { title: "Version", class: "first", cell: (v) => [h("strong", {}, v.version), v.version === inForce && badge("in force", "good")] },
    { title: "When", class: "unbroken", cell: (v) => time(v.time) },
    { title: "Who", cell: (v) => v.author },
    { title: "Rules", class: "number", cell: (v) => count(v.rules) },
    { title: "Why", cell: (v) => v.note || null },
    { title: "Actions", class: "unbroken", cell: ({ version }) => [
      withText("View", version, view),
      version !== inForce && !about.readOnly && withText("Roll back…", version, rollBack),
    ] },
  ], history, { stacks: true });
}

// withText is a button that fetches a version's text, and uses it.
function withText(label, version, use) {
  const onclick = () => call("rules/text", { version }).then((text) => use(version, text), (error) => toast(error.message));
  return button(label, onclick, { class: "link", "aria-label": `${label} version ${version}` });
}

const view = (version, text) => ask({ title: `Version ${version}`, body: h("pre", { tabindex: 0 }, text) });
const rollBack = (version, text) => review({ text, title: `Roll back to version ${version}?`, note: `rollback to version ${version}` });
