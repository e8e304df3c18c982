// Shows what a text would change, and applies it.

import { call } from "./api.js";
import { ask, noteField } from "./dialog.js";
import { badge, h, notice, quiet, toast } from "./dom.js";
import { count, plural } from "./format.js";
import { refreshNow } from "./refresh.js";

const mostShown = 200;
const tones = { added: "good", removed: "bad", changed: "warn" };

// review asks about a text that began from the version base. It is applied only in place of the
// version that the difference was taken from, so nobody's change is overwritten unseen.
export async function review({ text, base, title = "Apply these rules?", note, onapplied }) {
  let diff;
  try {
    diff = await call("rules/diff", { text });
  } catch (error) {
    return ask({ title: "These rules cannot be applied", body: notice("bad", error.message) });
  }
  const stale = base && base.version !== diff.replaces && diff.replaces > 0;
  ask({
    title,
    body: [
      stale && notice("warn", `Version ${diff.replaces} was applied after you began. This replaces it, and undoes whatever of it your text lacks.`),
      changesList(diff.changes),
      h("p", {}, "Every node that follows Redis has the change within two seconds."),
      noteField(note),
    ],
    label: stale ? `Replace version ${diff.replaces}` : "Apply",
    dangerous: stale,
    async act(values) {
      const written = await call("rules/apply", { text, note: values.note, replaces: diff.replaces }).catch(explainConflict);
      toast(`Version ${written.version} is in force.`);
      onapplied?.(text);
      refreshNow();
    },
  });
}

function explainConflict(error) {
  if (error.status === 409) error.message = "Someone has changed the rules during this review, so nothing was applied. Your text is kept: cancel, and review it again.";
  throw error;
}

function changesList(changes) {
  if (changes.length === 0) return h("p", {}, "No rule changes. At most the comments and the layout do.");
  return [
    quiet(`This changes ${plural(changes.length, "rule")}:`),
    h("ul", { id: "diff", class: "rows" }, changes.slice(0, mostShown).map(({ rule, kind, fields }) =>
      h("li", {}, badge(kind, tones[kind]), h("strong", { class: "name" }, rule), fields.map((field) => fieldChange(field, kind))))),
    changes.length > mostShown && quiet(`And ${count(changes.length - mostShown)} more, which leasectl rules diff lists.`),
  ];
}

function fieldChange({ name, before, after }, kind) {
  return h("div", { class: "code" }, `${name}: `,
    before && h("del", {}, before), before && after && " → ", after && h("ins", {}, after),
    name === "key" && kind === "changed" && badge("every client starts a new bucket", "warn"));
}

export function confirmDiscard(discard) {
  ask({ title: "Discard your edits?", body: h("p", {}, "The editor goes back to the version in force."), label: "Discard", dangerous: true, act: discard });
}
