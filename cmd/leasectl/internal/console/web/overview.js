// The overview: the fleet's rates, each limiter, and the nodes.

import { about, call } from "./api.js";
import { newChart, rateStats, sparkline } from "./chart.js";
import { badge, card, code, fill, h, live, notice, quiet, stat, table } from "./dom.js";
import { count, limiterLink, percent, plural, rate, scanNote, time } from "./format.js";
import { refreshNow } from "./refresh.js";

export function overview() {
  const alerts = live(quiet("Loading…")), stats = h("div", { class: "stats live" }), limiters = live(), nodes = live();
  const chart = newChart();
  const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter limiters by name", oninput: refreshNow });
  const trafficCard = card(null, stats, chart.element);
  const limitersCard = card(null, h("div", { class: "heading" }, h("h2", {}, "Limiters and rules"), filter), limiters);
  const nodesCard = card("Nodes", nodes);
  trafficCard.hidden = limitersCard.hidden = nodesCard.hidden = true;

  async function refresh() {
    const fleet = await call("overview", { filter: filter.value });
    trafficCard.hidden = nodesCard.hidden = fleet.nodes.length === 0;
    limitersCard.hidden = fleet.total === 0;
    fill(alerts, alertsOf(fleet));
    fill(stats, rateStats(fleet), stat("Nodes", count(fleet.liveNodes)));
    chart.draw(fleet);
    fill(limiters, limitersTable(fleet));
    fill(nodes, table(nodeColumns, fleet.nodes, { stacks: true }));
  }
  return { title: "Overview", content: [h("h1", { class: "unseen" }, "Overview"), alerts, trafficCard, limitersCard, nodesCard], refresh };
}

function alertsOf(fleet) {
  if (fleet.total === 0 && !fleet.scan.underWay && !fleet.partial) return welcome(fleet.scan);
  return [
    fleet.total === 0 && quiet(scanNote(fleet.scan)),
    fleet.partial && notice("warn", h("strong", {}, "A part of Redis is not answering. "), "Some nodes or rules may be missing here, and the rates too low."),
    fleet.outages > 0 && notice("bad", h("strong", {}, `Outage in ${plural(fleet.outages, "limiter")}. `),
      "Some nodes cannot reach a shard of Redis, and their outage policy is deciding."),
    fleet.total > 0 && fleet.liveNodes === 0 && notice("", h("strong", {}, "No node is reporting, so there are no rates. "),
      "Nodes that follow rules report by themselves. A limiter made in Go needs ", code("lease.WithReports()"), "."),
  ];
}

function welcome(scan) {
  return card("Nothing here yet",
    h("p", {}, "Redis at ", code(about.target), " has no limiter or rule under the prefix ", code(about.prefix), "."),
    h("ul", {},
      h("li", {}, "To limit requests without code, ", h("a", { href: "#rules" }, "write your first rules"), " and start ", code("leasegate"), "."),
      h("li", {}, "To see a limiter made in Go, give it ", code("lease.WithReports()"), "."),
      h("li", {}, "If your fleet is running, check ", code("--redis"), " and ", code("--prefix"), "."),
      h("li", {}, "To look around first, run ", code("leasectl console --demo"), ".")),
    scan.error && quiet(scanNote(scan)));
}

// limiterBadges is all that is unusual about a limiter.
export function limiterBadges(l) {
  return [
    l.outage > 0 && badge(`outage on ${plural(l.outage, "node")}`, "bad"),
    l.outage === 0 && l.degraded > 0 && badge("recent outage", "warn", `The outage policy made ${plural(l.degraded, "decision")} in the last five minutes`),
    l.shadow && badge("shadow", "warn", "It counts what it would refuse, and refuses nobody"),
    l.standing && badge("standing lease"),
    l.unreported && badge("not reporting", "warn"),
    l.rule && l.nodes === 0 && badge("idle", "", "No node that reports has had a request for this rule"),
  ];
}

const ifReported = (cell) => (l) => (l.unreported ? "–" : cell(l));

export function refusedCell(perSecond, shadow) {
  if (perSecond < 1e-6) return "0";
  return shadow ? h("span", { class: "quiet", title: "It would be refused, without shadow mode" }, `(${rate(perSecond)})`) : h("span", { class: "bad" }, rate(perSecond));
}

const limiterColumns = [
  { title: "Name", class: "first", cell: (l) => [limiterLink(l.name), limiterBadges(l)] },
  { title: "Limit", cell: (l) => l.limits.join(" or ") || "–" },
  { title: "Admitted/s", class: "number", cell: ifReported((l) => rate(l.admitted.at(-1))) },
  { title: "Refused/s", class: "number", cell: ifReported((l) => refusedCell(l.refused.at(-1), l.shadow)) },
  { title: "Five minutes", cell: sparkline },
  { title: "Calls saved", class: "number", cell: (l) => percent(l.saved) },
  { title: "Nodes", class: "number", cell: ifReported((l) => count(l.nodes)) },
];

function limitersTable({ limiters, matching, scan }) {
  if (matching === 0) return quiet("No limiter has such a name.");
  return [
    table(limiterColumns, limiters, { stacks: true }),
    matching > limiters.length && quiet(`These are the first ${limiters.length} of ${count(matching)}. The filter finds the others.`),
    limiters.some((l) => l.unreported) &&
      quiet("A limiter that is not reporting has keys in Redis, but no rates here. Give it ", code("lease.WithReports()"), " to see them."),
    (scan.error || !scan.at) && quiet(scanNote(scan), " Limiters that make no reports may be missing."),
  ];
}

function nodeState(node) {
  if (node.closed) return [badge("stopped"), " at ", time(node.heard)];
  if (!node.live) return [badge("silent", "warn", "It has died, or cannot reach Redis"), " since ", time(node.heard)];
  return node.outage ? badge("outage", "bad") : badge("live", "good");
}

function nodeRules(rules) {
  const source = rules.version ? `version ${rules.version}` : (rules.path ?? (rules.digest ? "from its program" : "none"));
  return h("div", {}, source, rules.problem && h("div", { class: "bad" }, rules.problem));
}

const nodeColumns = [
  { title: "Host", class: "first", cell: (n) => [h("span", { class: "name" }, n.host || n.id), h("span", { class: "quiet" }, ` process ${n.pid}`)] },
  { title: "State", cell: nodeState },
  { title: "Rules", cell: (n) => n.rules?.map(nodeRules) ?? "–" },
  { title: "Limiters", class: "number", cell: (n) => count(n.limiters) },
];
