// Refreshes the screen about once a second, and says so when that fails.

import { fill, h } from "./dom.js";

const interval = 1000;
// After this long without an answer, what is on the screen is no longer live.
const patience = 2500;

const banner = document.getElementById("trouble");
let refresh, timer, lastSuccess;
let latestRound = 0;

export function keepRefreshing(screenRefresh) {
  refresh = screenRefresh;
  lastSuccess = null;
  refreshNow();
}

// refreshNow starts a round. One that is still under way is overtaken, and ends without another.
export async function refreshNow() {
  const round = ++latestRound;
  const isLatest = () => round === latestRound;
  clearTimeout(timer);
  const slow = setTimeout(() => isLatest() && !banner.hasChildNodes() && showTrouble("Waiting for Redis…"), patience);
  try {
    await refresh();
    if (isLatest()) showHealthy();
  } catch (error) {
    if (isLatest()) showTrouble(titleOf(error), error.message);
  }
  clearTimeout(slow);
  // A hidden page asks nothing of Redis.
  if (isLatest() && !document.hidden) timer = setTimeout(refreshNow, interval);
}

document.addEventListener("visibilitychange", () => refresh && !document.hidden && refreshNow());

function titleOf(error) {
  if (error.away) return "Redis is not answering. The console keeps trying.";
  if (error.status === 503) return "Redis refuses the console's request.";
  if (error.status === 0) return "leasectl console has stopped.";
  return "This screen cannot be shown.";
}

function showHealthy() {
  lastSuccess = new Date();
  document.body.classList.remove("stale");
  banner.replaceChildren();
}

function showTrouble(title, cause) {
  document.body.classList.add("stale");
  fill(banner,
    h("strong", {}, title),
    lastSuccess && ` What you see is from ${lastSuccess.toLocaleTimeString()}.`,
    cause && h("div", { class: "code" }, cause));
}
