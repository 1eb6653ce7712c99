// The cycles by layer, by operator and by chip.

const FIRST_LAYERS = 32;

const layerCycles = (layer) => sum(layer.phases);
const allCycles = layerCycles(profile.layers);
const phasesInUse = PHASES.filter((_, at) => profile.layers.phases[at] > 0);
const isTraining = phasesInUse.length > 1;

/** The parts of the whole, with one that holds most of it opened. Each has its whole `path`. */
const outermost = (function open(layer, path) {
  return layer.parts.flatMap((part) => {
    const own = path ? `${path}/${part.name}` : part.name;
    const holdsMost = layerCycles(part) > allCycles / 2;
    const hasLayers = part.parts.some((inner) => inner.parts.length > 0);
    return holdsMost && hasLayers ? open(part, own) : { ...part, name: own };
  });
})(profile.layers, "");

const outermostName = once((label) => {
  const path = `${label.split("/").filter(Boolean).join("/")}/`;
  return outermost.find(({ name }) => path.startsWith(`${name}/`))?.name ?? "";
});

const dearestOf = (items, cost) => items.reduce((a, b) => (cost(b) > cost(a) ? b : a), items[0]);
const dearestLayer = dearestOf(outermost, layerCycles);
const busiestChip = dearestOf(profile.layers.chips, ([, cycles]) => cycles);

/** Leaves out the chips that only send it something. */
function chipsOf(layer) {
  const most = greatest(layer.chips.map(([, cycles]) => cycles));
  const chips = layer.chips.filter(([, cycles]) => cycles >= most / 20);
  const [first, last] = [chips[0]?.[0], chips.at(-1)?.[0]];
  if (chips.length <= 3) return chips.map(([chip]) => chip).join(", ");
  return last - first + 1 === chips.length ? `${first} to ${last}` : `${chips.length} chips`;
}

function layerRow(layer, depth, scale) {
  const toggle = layer.parts.length > 0 && nameLink(layer.name, () => open(!isOpen()));
  const isOpen = () => toggle.ariaExpanded === "true";
  const number = (text) => el("td", { className: "number" }, text);
  const line = el(
    "tr",
    { depth, className: layer === dearestLayer ? "dearest" : "" },
    el("td", { style: `padding-left: ${8 + 16 * depth}px` }, toggle || named(layer.name)),
    el("td", { className: "wide" }, meter(PHASES, layer.phases, scale)),
    number(percent(layerCycles(layer), allCycles)),
    number(whole(layerCycles(layer))),
    target.chips > 1 && number(chipsOf(layer)),
    number(layer.operations ? inUnits(layer.operations, 1000, ["", "k", "M", "G", "T", "P"]) : ""),
    number(layer.operations ? percent(layer.peak, 1) : ""),
  );
  function open(wanted) {
    toggle.ariaExpanded = wanted;
    while (line.nextSibling?.depth > depth) line.nextSibling.remove();
    if (wanted) line.after(...layer.parts.map((part) => layerRow(part, depth + 1, scale)));
  }
  if (toggle) toggle.ariaExpanded = false;
  return line;
}

function addLayerTree() {
  const [tree, body, footer] = [byId("layers").querySelector(".tree"), el("tbody"), note()];
  const byCost = (layers) => layers.toSorted((a, b) => layerCycles(b) - layerCycles(a));
  const lists = { "In order": outermost, "Dearest first": byCost(outermost) };
  lists["By operator"] = profile.operators;
  const show = (label) => {
    const scale = greatest(lists[label].map(layerCycles));
    const rows = (layers) => layers.map((layer) => layerRow(layer, 0, scale));
    const rest = lists[label].slice(FIRST_LAYERS);
    const more = link(`Show ${whole(rest.length)} more`, () => {
      const mark = body.appendChild(el("tr"));
      expandInto(mark, rows(rest));
      more.remove();
    });
    fill(body, rows(lists[label].slice(0, FIRST_LAYERS)));
    fill(footer, rest.length > 0 && more, lists[label].length === 0 && "Nothing takes any cycles.");
  };
  const titles = ["Share", "Cycles", target.chips > 1 && "Chips", "Operations", "Of peak"];
  const headings = titles.map((title) => title && el("th", { className: "number" }, title));
  const head = el("thead", {}, el("tr", {}, el("th", {}, "Name"), el("th"), headings));
  const first = outermost.length > FIRST_LAYERS ? "Dearest first" : "In order";
  tree.firstChild.append(choice(Object.keys(lists), show, first));
  tree.append(box("scroller", el("table", {}, head, body)), footer);
  if (isTraining) tree.firstChild.after(legend(phasesInUse));
}

function addChipPanel() {
  if (target.chips === 1) {
    byId("layers").classList.replace("split", "alone");
    return byId("chips").remove();
  }
  const busy = new Map(profile.layers.chips);
  const lines = Array.from({ length: Math.min(target.chips, 256) }, (_, chip) => {
    const own = peaks.slice(chip * target.tilesPerChip, (chip + 1) * target.tilesPerChip);
    const peak = dearestOf(own, ({ total }) => total);
    const cycles = busy.get(chip) ?? 0;
    const name = link(`Chip ${chip}`, () => goTo("memory", { tile: peaks.indexOf(peak) }));
    const isOver = target.capacity && peak.total > target.capacity;
    const fullest = target.capacity ? percent(peak.total, target.capacity) : bytes(peak.total);
    return box(
      chip === busiestChip?.[0] ? "chip dearest" : "chip",
      row(name, `busy for ${percent(cycles, totalCycles)} of the run`),
      meter(["compute"], [cycles], totalCycles),
      row("fullest tile", el("span", { className: isOver ? "bad" : "" }, fullest)),
      meter(memoryKinds, peak.memory, Math.max(peak.total, target.capacity)),
    );
  });
  byId("chips").append(el("h2", {}, "Chips"), ...lines);
}

/** The headline figure. */
function dearestFigure() {
  if (!dearestLayer) return figure("Dearest layer", "None", "");
  const share = `${percent(layerCycles(dearestLayer), allCycles)} of all the work`;
  const chip =
    target.chips > 1 &&
    `Chip ${busiestChip[0]} is the busiest, for ${percent(busiestChip[1], totalCycles)} of the run`;
  return figure("Dearest layer", named(dearestLayer.name), "", note(share), chip && note(chip));
}
