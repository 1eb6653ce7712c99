// The profile, what the reader has chosen in it, and the small pieces that every part draws with.

const profile = JSON.parse(document.getElementById("data").textContent);
const { target, tiles, blocks, steps, variables, cycleKinds, memoryKinds } = profile;
const events = profile.events.map(
  ([step, executions, memory, fullest, measured, label, start, share]) => {
    label = profile.labels[label] ?? null;
    return { step, executions, memory, fullest, measured, label, start, share };
  },
);
const PHASES = ["forward", "recomputed", "backward", "update"];

const sum = (values) => values.reduce((a, b) => a + b, 0);
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const byId = (id) => document.getElementById(id);

/** The first index below `length` at which `isPast` holds, or else `length`. */
function bisect(length, isPast) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** A tensor's bytes on the tiles, from triples of a first tile, how many, and the bytes on each. */
class Mapping {
  constructor(runs) {
    Object.assign(this, { runs, total: 0, tiles: 0, most: 0, fullest: 0 });
    for (let at = 0; at < runs.length; at += 3) {
      this.tiles += runs[at + 1];
      this.total += runs[at + 1] * runs[at + 2];
      if (runs[at + 2] > this.most) [this.most, this.fullest] = [runs[at + 2], runs[at]];
    }
  }

  on(tile) {
    const at = 3 * (bisect(this.runs.length / 3, (run) => this.runs[3 * run] > tile) - 1);
    return at >= 0 && tile < this.runs[at] + this.runs[at + 1] ? this.runs[at + 2] : 0;
  }
}

/** How one of a step's figures lies over the tiles. */
function spreadOf(list) {
  const [total, tiles, ...pairs] = list === null ? [0, 0] : profile.lists[list];
  const [bars, busy] = [0, 1].map((part) => pairs.filter((_, at) => at % 2 === part));
  return { total, tiles, bars, busy, most: greatest(bars) };
}

function once(make) {
  const known = new Map();
  return (key) => known.get(key) ?? known.set(key, make(key)).get(key);
}

const mappingOf = once((list) => new Mapping(profile.lists[list]));
const sharedSpreadOf = once(spreadOf);
for (const variable of variables) variable.mapping = mappingOf(variable.runs);
for (const step of steps) {
  for (const key of ["compute", "sent", "received", "copied"])
    step[key] = sharedSpreadOf(step[key]);
  step.total = sum(step.cycles);
  step.firstEvent = null;
}
events.forEach((event, at) => (steps[event.step].firstEvent ??= at));

const peaks = tiles.map(([memory, event]) => ({ memory, event, total: sum(memory) }));
const programs = blocks.filter((block) => block.depth === 0);
const totalCycles = sum(profile.cycles);
const isOverflowing = profile.findings.some(({ kind }) => kind === "overflow");
const cyclesOf = (event) => steps[event.step].total * event.executions;
const isTimed = events.some((event) => event.measured);
const isLive = (variable, event) =>
  !variable.live ||
  (event !== null && variable.live.some(([first, end]) => first <= event && event < end));

// What is chosen.

const chosen = { tile: profile.fullestTile, event: null, tensor: null };
const watchers = [];

/** Calls `update` now, and again whenever the choice changes. */
function watch(update) {
  watchers.push(update);
  update();
}

function choose(change) {
  Object.assign(chosen, { tensor: null }, change);
  watchers.forEach((update) => update());
}

/** Chooses from afar, and brings the section that shows the choice into sight. */
function goTo(section, change) {
  choose(change);
  byId(section).scrollIntoView({ block: "nearest" });
}

// Numbers.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const count = (n, thing) => `${whole(n)} ${thing}${n === 1 ? "" : "s"}`;
const percent = (part, all) => `${((100 * part) / (all || 1)).toFixed(1)}%`;

function inUnits(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${value >= 100 ? whole(value) : rounded(value)} ${units[unit]}`;
}

const bytes = (n) => inUnits(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (nanoseconds) => inUnits(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
const meanTime = ([runs, nanoseconds]) => nanoseconds / runs;

// Elements. Strings only ever become text nodes, which is what keeps the graph's names harmless.

/** The letters at the end of a name that are never cut. */
const ENDING = 22;

function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(
    ...children.flat(2).filter((child) => child instanceof Node || typeof child === "string"),
  );
  return element;
}

const box = (className, ...children) => el("div", { className }, ...children);
const note = (...children) => el("p", { className: "note" }, ...children);
const named = (name) => el("span", { className: "path", title: name }, nameParts(name));
const link = (text, onclick) => el("button", { className: "link", onclick }, text);
const property = (kind) => `--${kind.replace(" ", "-")}`;
const paint = (kind) => `background: var(${property(kind)});`;
const swatch = (kind) => el("span", { className: "swatch", style: paint(kind) });
const row = (label, value) => box("row", label, el("span", {}, value));
const fill = (parent, ...children) => parent.replaceChildren(...box("", ...children).childNodes);

/** Short of room, a name loses its middle, since its ending tells it from its kin. */
function nameParts(name) {
  const letters = [...name];
  const cut = Math.max(0, letters.length - ENDING);
  return [letters.slice(0, cut), letters.slice(cut)].map((part) =>
    el("span", { className: "name" }, part.join("")),
  );
}

const nameLink = (name, onclick) =>
  el("button", { className: "link path", title: name, onclick }, nameParts(name));

/** Puts `rest` in the place of a button that shows more, and hands the focus on to it. */
function expandInto(button, rest) {
  button.replaceWith(...rest);
  rest[0].tabIndex = -1;
  rest[0].focus({ preventScroll: true });
}

/** A row for each kind that is not zero. */
const kindRows = (kinds, values, format) =>
  kinds.flatMap((kind, at) =>
    values[at] > 0 ? row([swatch(kind), kind], format(values[at])) : [],
  );

/** A bar of the kinds, whose full length stands for `scale`. */
function meter(kinds, values, scale) {
  const part = (kind, at) =>
    el("span", { style: `${paint(kind)} width: ${(100 * values[at]) / (scale || 1)}%` });
  return box("meter", kinds.map(part));
}

function legend(kinds, hint = "") {
  const entries = kinds.map((kind) => el("span", {}, swatch(kind), kind));
  return box("legend note", entries, el("span", { className: "hint" }, hint));
}

/** Buttons of which one is down at a time. `changed` hears of the first too. */
function choice(labels, changed, first = labels[0]) {
  const press = (label) => {
    for (const button of buttons) button.ariaPressed = button.textContent === label;
    changed(label);
  };
  const buttons = labels.map((label) => el("button", { onclick: () => press(label) }, label));
  press(first);
  return box("choice", buttons);
}
