// The keys: a look-up, the busiest and the most refused, and what operators have changed.

import { call } from "./api.js";
import { newChart, rateStats } from "./chart.js";
import { badge, button, card, code, field, fill, h, live, notice, quiet, stat, table } from "./dom.js";
import { address, count, keyLink, limiterLink, rate, scanNote } from "./format.js";
import { limiterBadges, refusedCell } from "./overview.js";
import { refreshNow } from "./refresh.js";

// Each look at what is in force reads many buckets, so it is taken less often than the rest.
const inForceInterval = 5000;

export function keys(parameters) {
  const limiter = parameters.get("limiter") ?? "";
  const names = h("datalist", { id: "limiters" });
  const summary = h("span"), stats = h("div", { class: "stats live" }), chart = limiter ? newChart() : null;
  const refused = live(), busiest = live(), scanned = live(), inForce = live();
  const chartCard = card(null, stats, chart?.element);
  chartCard.hidden = true;
  let inForceDue = 0, rescan = false;

  async function refresh() {
    const page = await call("keys", { limiter });
    fill(names, page.names?.map((name) => h("option", { value: name })));
    chartCard.hidden = !page.limiter || page.limiter.unreported;
    if (page.limiter) {
      fill(summary, h("span", { class: "quiet" }, page.limiter.limits.join(" or ")), limiterBadges(page.limiter));
      fill(stats, rateStats(page.limiter, page.limiter.shadow), stat("Nodes", count(page.limiter.nodes)));
      chart.draw(page.limiter);
    }
    fill(refused, ratesTable(page.refused, "No node reports a refusal in the last minute."));
    fill(busiest, ratesTable(page.busiest, "No node reports a call in the last minute."));
    fill(scanned, page.scanned && card("Keys of limiters that are not reporting", bucketsTable(page.scanned),
      quiet(scanNote(page.scan), " For live rates, give a limiter ", code("lease.WithReports()"), ".")));
    if (Date.now() >= inForceDue) await refreshInForce();
  }

  async function refreshInForce() {
    const page = await call("keys/in-force", { limiter, rescan });
    rescan = false;
    inForceDue = page.scan.underWay ? 0 : Date.now() + inForceInterval;
    fill(inForce,
      page.keys.length > 0 ? bucketsTable(page.keys) : h("p", {}, page.scan.at ? "No key has an override, a pause or a grant." : "None found so far."),
      page.more && quiet("There are more. Pick a limiter, or list them all with ", code("leasectl overrides"), "."),
      quiet("Changes that a program makes show after a scan. ", scanNote(page.scan), " ", button("Scan now", scanNow, { class: "link" })));
  }

  function scanNow() {
    [inForceDue, rescan] = [0, true];
    refreshNow();
  }

  const heading = limiter
    ? h("div", { class: "heading" }, h("div", { class: "title" }, h("h1", {}, limiter), summary), h("a", { href: "#keys" }, "All limiters"))
    : h("h1", { class: "unseen" }, "Keys");
  const content = [
    heading, lookUp(limiter), names, chartCard,
    h("div", { class: "pair" }, card("Most refused", refused), card("Busiest", busiest)),
    scanned, card("Overrides, pauses and grants in force", inForce),
  ];
  return { title: limiter || "Keys", content, refresh };
}

function lookUp(initialLimiter) {
  const text = h("input", { id: "lookup", required: true, autocomplete: "off", spellcheck: "false", class: "code" });
  const limiter = h("input", { id: "lookup-limiter", list: "limiters", value: initialLimiter, placeholder: "All", autocomplete: "off" });
  const credential = h("input", { id: "lookup-credential", type: "checkbox", onchange: () => text.classList.toggle("secret", credential.checked) });
  const results = h("div", { id: "found", "aria-live": "polite" });

  async function onsubmit(event) {
    event.preventDefault();
    const only = limiter.value.trim();
    try {
      const { key, found } = await call("keys/find", { limiter: only, text: text.value, credential: credential.checked });
      if (found.length === 1) location.hash = address("key", { limiter: found[0].limiter, key: found[0].key });
      else if (found.length === 0 && only) location.hash = address("key", { limiter: only, key });
      else results.replaceChildren(found.length > 0 ? bucketsTable(found) : notFound(key));
    } catch (error) {
      results.replaceChildren(notice("bad", error.message));
    }
  }
  return card(null,
    h("form", { class: "lookup", onsubmit },
      field("Look up a key or a credential", text), field("Limiter", limiter), h("button", { class: "primary" }, "Look up"),
      h("label", { class: "check" }, credential, "It is a secret, such as an API key: hide it, and send Redis only its hash")),
    results);
}

const notFound = (key) => notice("",
  "No limiter has a bucket for ", code(key), ", so it is unused or has all its tokens. ",
  "To change it all the same, name its limiter.");

const keyColumn = { title: "Key", class: "first", cell: keyLink };
const limiterColumn = { title: "Limiter", cell: (row) => limiterLink(row.limiter) };

function ratesTable(rows, whenEmpty) {
  if (!rows?.length) return quiet(whenEmpty);
  return table([
    keyColumn,
    { title: "Limiter", cell: (row) => [limiterLink(row.limiter), row.shadow && badge("shadow", "warn")] },
    { title: "Admitted/s", class: "number", cell: (row) => rate(row.admitted) },
    { title: "Refused/s", class: "number", cell: (row) => refusedCell(row.refused, row.shadow) },
  ], rows, { stacks: true });
}

function bucketsTable(rows) {
  return table([
    keyColumn, limiterColumn,
    { title: "Limit", cell: (row) => row.limit },
    { title: "State", cell: (row) => h("span", { class: row.pressure === "refusing" && "bad" }, row.state) },
  ], rows, { stacks: true });
}
