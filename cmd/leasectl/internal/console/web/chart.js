// Draws admitted and refused rates. Each function takes the server's {end, step, admitted, refused}.

import { h, stat } from "./dom.js";
import { percent, rate } from "./format.js";

const height = 190;
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const clock = (seconds, options) => new Date(seconds * 1000).toLocaleTimeString([], options);

// rateStats are the figures that go above a chart.
export function rateStats(rates, shadow = false) {
  const refused = rates.refused.at(-1);
  return [
    stat("Admitted a second", rate(rates.admitted.at(-1))),
    stat(shadow ? "Would be refused a second" : "Refused a second", rate(refused), refused > 0 && !shadow ? "bad" : ""),
    stat("Redis calls saved", percent(rates.saved)),
  ];
}

// newChart returns an element, and the function that draws in it.
export function newChart() {
  const element = h("div", { class: "chart live", role: "img", "aria-label": "Admitted and refused rates over the last five minutes" });
  const axis = { stroke: colour("--quiet"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
  const line = (label, name) => ({
    label, stroke: colour(name), fill: colour(`${name}-wash`), width: 2, points: { show: false },
    value: (_, value) => (value == null ? "" : `${rate(value)}/s`),
  });
  const plot = new uPlot({
    width: 300, height,
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_, least, most) => [0, Math.max(1, most * 1.1)] } },
    axes: [
      { ...axis, size: 28, space: 70, incrs: [60, 120], values: (_, times) => times.map((t) => clock(t, { timeStyle: "short" })) },
      { ...axis, size: 44, values: (_, values) => values.map(compact.format) },
    ],
    series: [
      { label: "Last five minutes", value: (_, t) => (t == null ? "" : clock(t)) },
      line("Admitted", "--accent"),
      line("Refused", "--bad"),
    ],
  }, [[], [], []], element);

  const resizes = new ResizeObserver(() => {
    if (element.isConnected) return plot.setSize({ width: element.clientWidth, height });
    resizes.disconnect();
    plot.destroy();
  });
  resizes.observe(element);

  function draw({ end, step, admitted, refused }) {
    plot.setData([admitted.map((_, i) => end - (admitted.length - 1 - i) * step), admitted, refused]);
  }
  return { element, draw };
}

// sparkline is a chart small enough for a table's row.
export function sparkline({ admitted, refused }) {
  const top = Math.max(...admitted, ...refused);
  if (top === 0) return null;
  const line = (values, name) =>
    svg("polyline", { class: name, points: values.map((value, i) => `${i * 2},${(23 - (22 * value) / top).toFixed(1)}`).join(" ") });
  return svg("svg", { class: "sparkline", viewBox: `0 0 ${admitted.length * 2} 24`, "aria-hidden": true },
    line(admitted, "admitted"), ...(refused.some(Boolean) ? [line(refused, "refused")] : []));
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
