// The editor with its running check, and the sample request that is tried on its text.

import { call } from "./api.js";
import { button, card, code, field, fill, h, quiet } from "./dom.js";
import { newEditor } from "./editor.js";
import { keyLink, plural } from "./format.js";

// The check waits for a pause in the typing.
const typingPause = 250;

export function newWorkbench({ oninput, buttons } = {}) {
  const editor = newEditor({ label: "Rules", oninput: () => { oninput(); checkSoon(); } });
  const sample = h("textarea", { id: "sample", rows: 5, spellcheck: "false", oninput: checkSoon }, "method: GET\npath: /v1/orders\nip: 192.0.2.1");
  const verdict = h("div", { id: "check", role: "status" }), matches = h("div", { id: "matches", role: "status" });
  let timer;

  function checkSoon() {
    clearTimeout(timer);
    timer = setTimeout(check, typingPause);
  }

  async function check() {
    const asked = { text: editor.text(), sample: sample.value };
    const result = await call("rules/check", asked).catch((error) => ({ fault: { line: 0, cause: error.message } }));
    if (asked.text !== editor.text() || asked.sample !== sample.value) return; // another check is on its way
    editor.markLine(result.fault?.line ?? 0);
    fill(verdict, result.fault ? faultLine(result.fault) : h("span", { class: "good" }, `${plural(result.rules, "rule")}, and no faults.`));
    fill(matches, result.fault ? quiet("The rules have a fault, so nothing can be tried.") : matchesOf(result));
  }

  const lineLink = (line) => button(`Line ${line}`, () => editor.goTo(line), { class: "link" });
  const faultLine = ({ line, cause }) => h("span", { class: "bad" }, line > 0 && [lineLink(line), ": "], cause);

  function matchesOf({ sampleFault, matches: found }) {
    if (sampleFault) return h("p", { class: "bad" }, sampleFault);
    if (found.length === 0) return h("p", {}, "No rule matches, so the request is not limited.");
    return h("ul", { class: "rows" }, found.map((match) => h("li", {},
      h("div", { class: "heading" }, h("strong", { class: "name" }, match.limiter), lineLink(match.line)),
      `${plural(match.cost, "token")} of ${match.limit}, from key `, keyLink(match),
      match.incomplete && quiet("The request lacks a part of this rule's key, so it shares a bucket with all others that do."))));
  }

  const element = h("div", { class: "pair workbench" },
    card(null, editor.element, verdict, buttons && h("div", { class: "buttons" }, buttons)),
    card("Try a request", field("Attributes", sample, ["One on each line. A header is ", code("header.NAME: value"), ". Trying takes no token."]), matches));
  return {
    element,
    text: editor.text,
    show(text, options) {
      editor.show(text, options);
      if (text) check();
    },
  };
}
