// Shows the screen that the address names, and keeps it up to date.
//
// A screen is a function of the address's parameters. It returns its title, its content,
// and an async refresh that is called about once a second.

import { about, loadAbout } from "./api.js";
import { badge, h } from "./dom.js";
import { keepRefreshing } from "./refresh.js";
import { overview } from "./overview.js";
import { keys } from "./keys.js";
import { key } from "./key.js";
import { rules } from "./rules.js";
import { changes } from "./changes.js";

const screens = new Map(Object.entries({ overview, keys, key, rules, changes }));
const main = document.querySelector("main");

function show() {
  const [path, query] = location.hash.slice(1).split("?");
  const name = screens.has(path) ? path : "overview";
  const screen = screens.get(name)(new URLSearchParams(query));

  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === (name === "key" ? "#keys" : `#${name}`) ? "page" : null;
  }
  document.querySelector("dialog")?.close();
  document.title = `${screen.title} · tokenlease${about.demo ? " demo" : ""}`;
  main.replaceChildren(h("div", { class: "screen" }, screen.content));
  (document.getElementById("lookup") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
  keepRefreshing(screen.refresh);
}

// A slash goes to the look-up from anywhere but a field.
function onKeyDown(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  const field = document.getElementById("lookup");
  if (field) field.focus();
  else location.hash = "#keys";
}

// The cookie has taken over from the token, which should not stay on show.
history.replaceState(null, "", location.pathname + location.hash);

await loadAbout();
document.getElementById("about").append(h("span", {},
  about.demo && badge("Demo: made-up traffic", "warn"),
  about.readOnly && badge("Read-only"),
  h("span", { class: "quiet", title: `Keys start with ${about.prefix}` }, about.target)));
addEventListener("hashchange", show);
addEventListener("keydown", onKeyDown);
show();
