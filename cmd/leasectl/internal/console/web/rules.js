// The rules: an editor for those in Redis, and a view of those that nodes take from a file.

import { about, call } from "./api.js";
import { badge, button, card, code, fill, h, live, notice, quiet, toast } from "./dom.js";
import { saveDraft, savedDraft, starter } from "./draft.js";
import { address, plural, time } from "./format.js";
import { refreshNow } from "./refresh.js";
import { historyTable } from "./rules_history.js";
import { confirmDiscard, review } from "./rules_review.js";
import { newWorkbench } from "./rules_workbench.js";

export function rules(parameters) {
  const sources = h("div", { class: "sources" }), body = h("div", { class: "screen" }, quiet("Loading…"));
  let source, part;

  async function refresh() {
    const state = await call("rules");
    // Where every node follows a file, that is what the user has come to see.
    const wanted = parameters.get("source") ?? (state.followers === 0 ? state.files[0]?.digest : null);
    const file = state.files.find((f) => f.digest === wanted);
    const digest = file?.digest ?? "redis";
    if (digest !== source) {
      const next = file ? await fileRules(file) : redisRules();
      [source, part] = [digest, next];
      body.replaceChildren(...part.content);
    }
    fill(sources, state.files.length > 0 && sourceLinks(state, source));
    await part.update?.(state);
  }
  return { title: "Rules", content: [h("h1", { class: "unseen" }, "Rules"), sources, body], refresh };
}

function sourceLinks({ files, followers }, current) {
  return [{ digest: "redis", path: "In Redis", nodes: followers }, ...files].map(({ digest, path, nodes }) =>
    h("a", { href: address("rules", { source: digest }), "aria-current": digest === current && "true" }, path || "From a program", badge(plural(nodes, "node"))));
}

const problemNotices = (state) => state.problems.map((problem) => notice("warn", h("strong", {}, "A node cannot load its rules. "), problem));

async function fileRules({ digest, path }) {
  const bench = newWorkbench(), problems = live();
  bench.show(await call("rules/text", { digest }), { readOnly: true });
  const origin = path ? ["the file ", code(path), ". To change them, change that file."] : "the nodes' own program.";
  return {
    content: [notice("", h("strong", {}, "Not editable here. "), "These rules come from ", origin), problems, bench.element],
    update: (state) => fill(problems, problemNotices(state)),
  };
}

function redisRules() {
  const status = h("div", { class: "screen" }), versions = live();
  const bench = newWorkbench({
    oninput: () => saveDraft(bench.text(), base),
    buttons: !about.readOnly && [
      button("Review and apply…", () => review({ text: bench.text(), base, onapplied }), { id: "review", class: "primary" }),
      button("Discard my edits…", () => (isEdited() ? confirmDiscard(() => load(current)) : toast("You have no edits.")), { id: "discard" }),
    ],
  });
  // base is the version that the editor's text started from, and current the one in force.
  let base, current;
  const isEdited = () => base !== undefined && bench.text() !== base.text;
  const isStale = () => base?.version !== current.version || base?.time !== current.time;

  const saved = savedDraft();
  bench.show(saved?.text ?? "", { readOnly: !saved || about.readOnly });
  base = saved?.base;

  async function load(version, { unlessEdited = false } = {}) {
    const text = version.text ?? await call("rules/text", { version: version.version });
    if (unlessEdited && isEdited()) return; // the user began to type meanwhile
    base = { version: version.version, time: version.time, text };
    bench.show(text, { readOnly: about.readOnly });
    saveDraft(text, base);
    refreshNow();
  }

  // What was applied is no longer an edit, so the next refresh loads it as the version in force.
  function onapplied(text) {
    base = { ...base, text };
    saveDraft(bench.text(), base);
  }

  async function update(state) {
    current = state.history[0] ?? starter;
    // If Redis has lost its rules, the text in the editor is the quickest way to put them back.
    const lost = current === starter && base?.version > 0;
    if (isStale() && !isEdited() && !lost) await load(current, { unlessEdited: true });
    fill(status, !lost && inForce(state), isStale() && staleNotice(base, current), problemNotices(state));
    fill(versions, historyTable(state.history));
  }
  return { content: [status, bench.element, card("History", versions)], update };
}

function inForce({ history: [current], followers, upToDate }) {
  if (!current) {
    return notice("", h("strong", {}, "Redis has no rules. "),
      "Below is an example to start from. Nodes that follow Redis, such as ", code("leasegate --redis URL"), ", have what you apply within two seconds.");
  }
  const nodes = followers === 0 ? badge("no node reports following it", "warn")
    : badge(`on ${upToDate} of ${plural(followers, "node")}`, upToDate === followers ? "good" : "warn");
  return h("div", { id: "in-force", class: "title live" }, h("h2", {}, `Version ${current.version} is in force`), nodes,
    h("span", { class: "quiet" }, `applied by ${current.author || "unknown"}, `, time(current.time)));
}

function staleNotice(base, current) {
  if (current === starter) {
    return notice("bad", h("strong", {}, "Redis has lost its rules. "), "Running nodes keep theirs. Apply the text below to put them back.");
  }
  const event = `${current.author || "Someone"} has applied version ${current.version}`;
  return h("div", { id: "stale", class: "notice warn", role: "alert" },
    h("strong", {}, `${event} since you began${base.version > 0 ? ` from version ${base.version}` : ""}. `),
    "Your text is kept. The review shows all that it would change, their work included.");
}
