// The changes that can be made to a key. Each holds on every node, so each asks first.

import { about, call } from "./api.js";
import { ask, noteField } from "./dialog.js";
import { button, code, field, h, quiet, toast } from "./dom.js";
import { refreshNow } from "./refresh.js";

const input = (name, attributes) => h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });

const actions = [
  {
    name: "override", label: "Override", effect: "It gets its own limit, in place of the limiter's.",
    fields: (page) => [
      field("Limit", input("limit", { required: true, value: page?.bucket.limit?.text }), "Such as 100/s, 100/m burst 200, 50000 (a quota), blocked or unlimited"),
      field("For", input("for", { value: "1h" }), "Such as 30m or 24h. If it is empty, the override lasts until it is cleared"),
    ],
  },
  {
    name: "grant", label: "Grant", effect: "It gets tokens on top of what it has, once.",
    fields: () => field("Tokens", input("tokens", { required: true, inputmode: "numeric" })),
  },
  { name: "reset", label: "Reset", effect: "Its bucket is filled, its debt is forgiven, and its grants end. An override or a pause stays." },
  {
    name: "pause", label: "Pause", effect: "All its calls are refused.", dangerous: true,
    fields: () => field("For", input("for", { required: true, value: "10m" }), "Such as 30s, 10m or 24h"),
  },
  { name: "clear", label: "Clear", effect: "Its override and its pause end." },
];

// actionButtons takes a function that returns the key's latest page.
export function actionButtons(name, latestPage) {
  if (about.readOnly) return quiet("This console is read-only.");
  return h("div", { class: "buttons" }, actions.map((action) =>
    button(`${action.label}…`, () => confirm(action, name, latestPage()), { id: action.name })));
}

function confirm(action, name, page) {
  ask({
    title: `${action.label} this key?`,
    body: [
      h("p", {}, code(name.key), " of ", h("strong", {}, name.limiter)),
      h("p", {}, action.effect, " Every node has the change within about a second."),
      action.fields?.(page), noteField(),
    ],
    label: action.label,
    dangerous: action.dangerous,
    async act(values) {
      await call("key/change", { ...name, ...values, action: action.name });
      toast(`${action.label}: done.`);
      refreshNow();
    },
  });
}
