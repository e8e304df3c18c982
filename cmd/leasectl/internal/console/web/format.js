// Spells numbers, times and links.

import { h } from "./dom.js";

export const count = (n) => Math.round(n).toLocaleString("en-US");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function rate(perSecond) {
  if (perSecond < 1e-6) return "0";
  if (perSecond < 0.1) return "<0.1";
  return perSecond < 10 ? String(Number(perSecond.toFixed(1))) : count(perSecond);
}

// percent rounds down, so that only everything is 100%.
export const percent = (share) => (share == null ? "–" : `${Math.floor(share * 1000) / 10}%`);

// duration gives the two largest units.
export function duration(seconds) {
  const s = Math.round(seconds);
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

// time is in the browser's zone, with the date unless that is today.
export function time(stamp) {
  const date = new Date(stamp);
  const today = date.toDateString() === new Date().toDateString();
  const text = today ? date.toLocaleTimeString() : date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: stamp, title: stamp }, text);
}

export const address = (screen, parameters) => `#${screen}?${new URLSearchParams(parameters)}`;
export const limiterLink = (limiter) => h("a", { href: address("keys", { limiter }), class: "name" }, limiter);

// keyLink shortens a long key, such as a credential's hash. The key's own screen has all of it.
export function keyLink({ limiter, key }) {
  const text = key.startsWith("cred:") ? shorten(key, 17) : shorten(key, 60);
  return h("a", { href: address("key", { limiter, key }), class: "code", title: text !== key && key }, text);
}

const shorten = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

// scanNote says how fresh the last scan of Redis is.
export function scanNote(scan) {
  if (scan.underWay) return `Scanning Redis: ${plural(scan.read, "key")} so far.`;
  if (scan.error) return `Redis could not be scanned: ${scan.error}.`;
  return ["Redis was last scanned at ", time(scan.at), "."];
}
