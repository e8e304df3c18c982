// One key: whether it is refused and why, its bucket, and what can be done to it.

import { actionButtons } from "./actions.js";
import { call } from "./api.js";
import { changesTable } from "./changes.js";
import { badge, card, code, facts, fill, h, live, notice, quiet, table } from "./dom.js";
import { count, duration, limiterLink, percent, rate } from "./format.js";

// A store reports any time over a century as about 292 years.
const century = 100 * 365 * 86400;

export function key(parameters) {
  const name = { limiter: parameters.get("limiter") ?? "", key: parameters.get("key") ?? "" };
  const verdict = live(quiet("Loading…")), details = live();
  let page;

  async function refresh() {
    page = await call("key", name);
    fill(verdict,
      !page.known && notice("warn", "No rule, node or bucket has a limiter named ", code(name.limiter), ". Check its spelling."),
      h("div", { id: "verdict", class: `notice ${page.verdict.tone}` }, h("h2", {}, page.verdict.title), page.verdict.why));
    fill(details,
      h("div", { class: "pair" }, card("Bucket", bucketFacts(page)), card("Leases", leasesTable(page.bucket))),
      page.bucket.shares && card("Standing lease", sharesTable(page.bucket)),
      page.rule && card("Rule", facts(...page.rule.filter((f) => f.value).map((f) => [f.name, code(f.value)]))),
      page.changes && card("Changes to this key", changesTable(page.changes, { withTarget: false })));
  }

  const heading = h("div", {},
    h("h1", { class: "code" }, name.key),
    quiet(name.key === '""' ? "The empty key of " : "A key of ", limiterLink(name.limiter),
      name.key === '""' && ". Under a rule, it is shared by all requests that have no other."));
  return { title: "Key", content: [heading, verdict, actionButtons(name, () => page), details], refresh };
}

const lasting = (seconds) => (seconds && seconds < century ? `for another ${duration(seconds)}` : "until cleared");

function bucketFacts({ bucket, limit, ownLimits, left, rate: recent }) {
  const replaced = ownLimits.length > 0 ? `, in place of ${ownLimits.join(" or ")}` : "";
  return facts(
    ["Limit", [limit, bucket.overridden && badge("override", "warn")]],
    bucket.overridden && ["Override", lasting(bucket.override_seconds) + replaced],
    bucket.paused_seconds > 0 && ["Paused", lasting(bucket.paused_seconds)],
    ["Tokens left", left === null ? (bucket.limit ? "unlimited" : "all of them") : tokensLeft(left, bucket.limit.burst)],
    bucket.granted > 0 && ["Granted", `${count(bucket.granted)} tokens, used when its own run out`],
    bucket.level < -1 && ["Debt", `${count(-bucket.level)} tokens`],
    bucket.reset_seconds && ["Resets in", duration(bucket.reset_seconds)],
    bucket.recalled_seconds && ["Recalled", `Redis alone decides it for another ${duration(bucket.recalled_seconds)}`],
    recent && ["Lately", `${rate(recent.admitted)} admitted and ${rate(recent.refused)} ${recent.shadow ? "over the limit" : "refused"} a second`]);
}

const tokensLeft = (left, burst) => [
  h("span", { id: "left" }, count(left)), left <= burst && ` of ${count(burst)}`,
  h("progress", { value: left, max: Math.max(burst, 1), "aria-hidden": "true" }),
];

function leasesTable({ leases }) {
  if (leases.length === 0) return quiet("No node holds a lease on this key. A lease is a slice of the bucket that a node spends without asking Redis.");
  return table([
    { title: "Holder", class: "first", cell: (lease) => code(lease.id) },
    { title: "Cap", class: "number", cell: (lease) => rate(lease.cap) },
    { title: "Rate/s", class: "number", cell: (lease) => rate(lease.rate) },
    { title: "Demand/s", class: "number", cell: (lease) => rate(lease.demand) },
    { title: "Ends in", class: "number", cell: (lease) => `${lease.expires_in_seconds.toFixed(1)}s` },
  ], leases, { stacks: true });
}

function sharesTable({ shares, recalled_seconds: recalled }) {
  return [
    table([
      { title: "Holder", cell: (share) => code(share.id) },
      { title: "Share", class: "number", cell: (share) => percent(share.fraction) },
      { title: "State", cell: (share) => (share.live ? badge("live", "good") : badge("gone")) },
    ], shares),
    quiet(recalled ? "This key is recalled, so no node uses its share of it."
      : "Nodes admit this key from their shares without asking Redis, so it may have fewer tokens left than shown."),
  ];
}
