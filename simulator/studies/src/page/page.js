"use strict";
const page = JSON.parse(document.getElementById("data").textContent);
// Okabe and Ito's colours, which colour-blind readers can tell apart.
const [BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY] = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#7f8c99"];
const STATE_COLOURS = { schedulable: BLUE, "tainted or cordoned": ORANGE, "draining or interrupted": RED, NotReady: GREY, launching: SKY };
const MARKER_COLOURS = { notices: RED, rollouts: PINK };
const NEAR_PIXELS = 12;

/** Appends an element. All text goes through here, so none is ever parsed as HTML. */
function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

const number = (value) => (value == null ? "–" : value.toLocaleString("en-US", { maximumFractionDigits: 2 }));
const timestamp = (seconds) => (seconds == null ? "–" : new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " "));

function span(seconds) {
  const [size, unit] = [[3600, "h"], [60, "m"], [1, "s"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return number(Math.round((seconds / size) * 10) / 10) + unit;
}

function section(parent, title) {
  const element = add(parent, "section");
  add(element, "h2", title);
  return element;
}

function plot(element, options, data) {
  const chart = new uPlot({ width: element.clientWidth, height: 190, ...options }, data, element);
  new ResizeObserver(() => element.isConnected && chart.setSize({ width: element.clientWidth, height: chart.height })).observe(element);
  return chart;
}

const fromZero = (_chart, _least, most) => [0, most > 0 ? most * 1.05 : 1];
const area = (label, colour, opacity) => ({ label, stroke: colour, fill: colour + opacity, width: 1, points: { show: false }, value: (_, value) => number(value) });

function showTimeline(parent, run) {
  const times = run.queue.map((_, at) => run.start + at * run.step);
  const markers = Object.keys(MARKER_COLOURS).flatMap((kind) => run[kind].map((marker) => ({ ...marker, kind, time: run.start + marker.at })));
  markers.sort((a, b) => a.at - b.at);
  const describe = ({ time, until, count, text }) =>
    `${timestamp(time)}: ${text}` + (count > 1 ? `, and ${count - 1} more until ${timestamp(run.start + until)}` : "");
  const drawMarkers = ({ ctx, bbox, valToPos }) => {
    for (const { time, kind } of markers) {
      const x = valToPos(time, "x", true);
      if (x < bbox.left || x > bbox.left + bbox.width) continue;
      ctx.fillStyle = MARKER_COLOURS[kind];
      ctx.fillRect(x - 1, bbox.top, 2, kind === "rollouts" ? bbox.height : 8 * devicePixelRatio);
    }
  };
  const charts = [];
  const followZoom = (moved, key) => {
    const { min, max } = moved.scales.x;
    const others = key === "x" ? charts.filter(({ scales: { x } }) => x.min !== min || x.max !== max) : [];
    others.forEach((other) => other.setScale("x", { min, max }));
  };
  const timeChart = (element, series, data) => {
    const nameMarker = (chart) => {
      const distance = ({ time }) => Math.abs(chart.valToPos(time, "x") - chart.cursor.left);
      const [nearest] = markers.filter((marker) => chart.cursor.left >= 0 && distance(marker) < NEAR_PIXELS).sort((a, b) => distance(a) - distance(b));
      chart.over.title = nearest ? describe(nearest) : "";
    };
    const clock = (_, ticks, _axis, _space, step) => ticks.map((tick) => timestamp(tick).slice(step >= 86400 || tick % 86400 === 0 ? 5 : 11, step >= 86400 || tick % 86400 === 0 ? 10 : step >= 60 ? 16 : 19));
    const options = {
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
      cursor: { sync: { key: "time" }, y: false },
      scales: { y: { range: fromZero } },
      axes: [{ values: clock, size: 30 }, { size: 60 }],
      series: [{ label: "UTC", value: (_, time) => timestamp(time) }, ...series],
      hooks: { draw: [drawMarkers], setCursor: [nameMarker], setScale: [followZoom] },
    };
    charts.push(plot(element, options, [times, ...data]));
  };

  const key = markers.length > 0 ? " Red ticks are termination notices, and pink lines are rollouts." : "";
  add(parent, "p", `Each point is a mean over ${span(run.step)}. Drag to zoom, and double-click to go back.${key}`, "hint");
  const grid = add(parent, "div", "", "columns");
  const titles = [...run.resources.map(([title]) => title), "Nodes by state", "Pending pods (the peak in each interval)"];
  const places = titles.map((title) => section(grid, title));
  const waits = section(grid, "Pods by time from creation to Running");
  for (const [what, rows] of [["group", run.groups], ["instance type", run.instance_types], ["capacity type", run.capacity_types]]) {
    if (what === "group" || rows.length > 0) showCosts(section(grid, `Cost by ${what}`), what, rows);
  }
  for (const [, demand, capacity] of run.resources) {
    timeChart(places.shift(), [area("capacity", GREY, "30"), area("demand", BLUE, "60")], [capacity, demand]);
  }
  // The layers are stacked, with the highest drawn first. The legend shows each state's own count.
  const layers = run.nodes.map(([state, counts], at) => ({
    series: { ...area(state, STATE_COLOURS[state], ""), value: (_chart, _sum, _series, point) => number(counts[point]) },
    sums: counts.map((_, point) => run.nodes.slice(0, at + 1).reduce((sum, [, values]) => sum + values[point], 0)),
  })).reverse();
  timeChart(places.shift(), layers.map(({ series }) => series), layers.map(({ sums }) => sums));
  timeChart(places.shift(), [area("pods", RED, "60")], [run.queue]);
  showWaits(waits, run);
  if (run.actions.length > 0) {
    const rows = run.actions.map(({ action, reason, count, example }) => [`${action}: ${reason}`, number(count), example]);
    showTable(section(parent, "Actions by reason"), [["", "count", "the first"], ...rows]);
  }
  if (markers.length > 0) {
    const details = add(parent, "details");
    add(details, "summary", "Notices and rollouts");
    add(details, "pre", markers.map(describe).join("\n"));
  }
}

function showWaits(element, { waits, wait_bins: ends }) {
  const total = waits.reduce((sum, count) => sum + count, 0);
  const label = (at) => (at == null ? "–" : at < ends.length ? `≤${span(ends[at])}` : "more");
  const share = (count) => (count == null ? "–" : `${number(count)} (${number((100 * count) / Math.max(total, 1))}%)`);
  plot(element, {
    scales: { x: { time: false, range: [-0.5, waits.length - 0.5] }, y: { range: fromZero } },
    cursor: { drag: { x: false }, y: false },
    axes: [{ splits: () => waits.map((_, at) => at), values: (_, ticks) => ticks.map((at) => label(at).replace("≤", "")), grid: { show: false }, size: 30 }, { size: 60 }],
    series: [{ label: "wait", value: (_, at) => label(at) }, { ...area("pods", BLUE, ""), width: 0, paths: uPlot.paths.bars({ size: [0.8] }), value: (_, count) => share(count) }],
  }, [waits.map((_, at) => at), waits]);
}

function showCosts(element, what, groups) {
  const table = add(element, "table", "", "plain");
  const size = groups.some(({ cost }) => cost > 0) ? "cost" : "node_hours";
  const header = add(table, "tr");
  [what, "node-hours", "cost", ""].forEach((title) => add(header, "th", title));
  for (const group of groups) {
    const row = add(table, "tr");
    [group.name, number(group.node_hours), group.cost > 0 ? number(group.cost) : "–"].forEach((cell) => add(row, "td", cell));
    add(add(row, "td"), "div", "", "bar").style.width = `${Math.min(100, (100 * group[size]) / (groups[0][size] || 1))}%`;
  }
}

function showFront(parent, { expense, wait, points }) {
  const element = section(parent, `Pareto front: ${expense} against ${wait}`);
  points.sort((a, b) => a.wait - b.wait || b.expense - a.expense);
  const expensesOf = (isWanted) => points.map((point) => (isWanted(point) ? point.expense : null));
  const dots = (label, colour) => ({ label, stroke: colour, paths: () => null, points: { show: true, size: 8, fill: colour } });
  const padded = (_, least, most) => [Math.max(0, least - (most - least || 1) / 20), most + (most - least || 1) / 20];
  const name = (chart) => {
    const distance = (point) => Math.hypot(chart.valToPos(point.wait, "x") - chart.cursor.left, chart.valToPos(point.expense, "y") - chart.cursor.top);
    const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    const isNear = chart.cursor.left >= 0 && distance(nearest) < 3 * NEAR_PIXELS;
    caption.textContent = isNear ? `${nearest.name}: ${number(nearest.expense)} at ${span(nearest.wait)}; jobs killed: ${number(nearest.killed)}` : "Point at a dot for its settings.";
  };
  const caption = add(element, "p", "", "hint");
  plot(element, {
    height: 300,
    legend: { live: false },
    cursor: { points: { show: false }, drag: { x: true, y: true } },
    scales: { x: { time: false, range: padded }, y: { range: padded } },
    axes: [{ label: wait, values: (_, ticks) => ticks.map((tick) => `${number(tick)}s`) }, { label: expense, size: 70 }],
    series: [{}, { label: "Pareto front", stroke: GREY, spanGaps: true, points: { show: false } }, dots("meets the targets", GREEN), dots("misses a target", ORANGE)],
    hooks: { setCursor: [name] },
  }, [points.map((point) => point.wait), expensesOf((point) => point.on_front), expensesOf((point) => point.met), expensesOf((point) => !point.met)]);
}

function showTable(parent, [heading, ...rows]) {
  const table = add(add(parent, "div", "", "wide"), "table", "", "rows");
  const header = add(table, "tr");
  heading.forEach((title) => add(header, "th", title));
  for (const cells of rows) {
    const row = add(table, "tr");
    cells.forEach((cell) => add(row, "td", cell));
  }
}

function showLead(parent, { sentence, figures, table }) {
  add(parent, "h1", sentence);
  const row = add(parent, "div", "", "figures");
  for (const [value, caption] of figures) {
    const figure = add(row, "div");
    add(figure, "strong", value);
    add(figure, "span", caption);
  }
  if (table.length > 0) showTable(parent, table);
}

document.title = `${page.title} · Ebbtide`;
if (page.lead) {
  add(document.body, "p", page.title, "hint");
  showLead(document.body, page.lead);
  const details = add(document.body, "details");
  add(details, "summary", "All figures and notes");
  add(details, "pre", page.summary);
} else {
  add(document.body, "h1", page.title);
  add(document.body, "pre", page.summary);
}
if (page.front) showFront(document.body, page.front);
const chooser = page.runs.length > 1 ? add(add(document.body, "h2", "One run of "), "select") : null;
const charts = add(document.body, "main");
const show = () => {
  charts.replaceChildren();
  showTimeline(charts, page.runs[chooser?.selectedIndex ?? 0]);
};
if (chooser) {
  page.runs.forEach(({ name }) => add(chooser, "option", name));
  chooser.addEventListener("change", show);
}
show();
