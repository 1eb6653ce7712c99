// Control flow, steps and their phases, over the memory that is live meanwhile.

const ROW = 22;
const LANE = 18;
/** Control flow that is nested deeper is not drawn. */
const MAX_DEPTH = 8;

// With its passes folded into its width, a loop is drawn once and the axis adds up to the total.
const AXES = {
  Cycles: {
    width: (event) => cyclesOf(event) * event.share,
    tick: whole,
    hint: "Modelled cycles. A loop's body is drawn once, as wide as all its passes.",
  },
  "Step order": {
    width: () => 1,
    tick: whole,
    hint: "Every step is equally wide, in every case of every branch.",
  },
  "This CPU": {
    width: (event, at) =>
      (event.measured?.[1] ?? 0) / (programs.find(({ end }) => at < end)?.measured?.[0] || 1),
    tick: (nanoseconds, interval) => {
      const [unit, name] =
        interval >= 1e6 ? [1e6, "ms"] : interval >= 1e3 ? [1e3, "µs"] : [1, "ns"];
      return `${whole(nanoseconds / unit)} ${name}`;
    },
    hint: "Measured time in a mean run. A loop's body is drawn once, as wide as all its passes.",
  },
};

const isParallel = events.some((event) => event.share !== 1);
const PARALLEL_HINT = " Below the lanes, branches that run side by side share their width in turn.";

const blockAround = (event, depth) =>
  blocks.find((block) => block.depth === depth && block.first <= event && event < block.end);

function describeBlock(block) {
  const measured = block.measured && row("this CPU, each", duration(meanTime(block.measured)));
  const share = row("share of the run", percent(block.cycles * block.executions, totalCycles));
  return [
    el("b", {}, prose(block.name)),
    row("times", whole(block.executions)),
    row("cycles each", whole(block.cycles)),
    share,
    measured,
  ];
}

const describeLabel = ({ layer, operator, phase }) =>
  [layer, operator, isTraining && phase].filter(Boolean).join(" · ");

function describeEvent(at) {
  const [event, step] = [events[at], steps[events[at].step]];
  const measured = event.measured && row("this CPU, each", duration(meanTime(event.measured)));
  return [
    el("b", {}, step.name),
    event.label && note(describeLabel(event.label)),
    row("times", whole(event.executions)),
    kindRows(cycleKinds, step.cycles, whole),
    measured,
  ];
}

function describeLiveMemory(at) {
  const { step, memory, fullest } = events[at];
  return [
    el("b", {}, steps[step].name),
    kindRows(memoryKinds, memory, bytes),
    row("on the fullest tile", bytes(fullest)),
  ];
}

/** A lane for each kind of cycle. A pixel is as strong as the share of it that the kind takes. */
function paintPhases(chart, lanes, top) {
  const cover = new Map(lanes.map((kind) => [kind, new Float32Array(chart.width + 1)]));
  const { edges } = chart.view;
  chart.eachVisible((at) => {
    const step = steps[events[at].step];
    let position = edges[at];
    for (const [kind, cycles] of step.phases) {
      const left = chart.x(position);
      const right = chart.x((position += ((edges[at + 1] - edges[at]) * cycles) / step.total));
      for (let x = Math.floor(left); x < right; x++)
        cover.get(kind)[x] += Math.min(right, x + 1) - Math.max(left, x);
    }
  });
  lanes.forEach((kind, lane) => {
    const y = top + lane * LANE;
    chart.text(kind, GUTTER - 8, y + LANE / 2 - 1, "right");
    chart.rectangle("wash", GUTTER, y, chart.width, LANE - 2, 0.6);
    cover
      .get(kind)
      .forEach(
        (share, x) =>
          share > 0 && chart.rectangle(kind, x, y, 1, LANE - 2, Math.min(1, 0.2 + share)),
      );
  });
}

const spansOf = (tensor) => tensor.live ?? [[0, events.length]];

function paintLifetime(chart) {
  const { edges, from, to } = chart.view;
  for (const [first, end] of chosen.tensor ? spansOf(chosen.tensor) : []) {
    if (edges[end] < from || edges[first] > to) continue;
    const [start, right] = chart.span(first, end);
    // However short a life is, it must be seen.
    const width = Math.max(right - start, 4);
    const left = Math.min(start, chart.width - width);
    chart.rectangle("accent", left, 0, width, chart.floor, 0.15);
    chart.rectangle("accent", left, 0, width, 3);
  }
}

function addTimeline() {
  const [view, charts, hint] = [new View(), byId("timeline").querySelector(".charts"), note()];
  const depths = Math.min(MAX_DEPTH, 1 + greatest(blocks.map((block) => block.depth)));
  const lanes = cycleKinds.filter((_, kind) => steps.some((step) => step.cycles[kind] > 0));
  const totals = events.map((event) => sum(event.memory));
  let axis = AXES.Cycles;
  const shared = { chosen: () => chosen.event, choose: (event) => choose({ event }) };

  const flow = new Chart(view, {
    ...shared,
    label: "Loops, calls and steps, with their sync, exchange and compute phases",
    height: () => (depths + 1) * ROW + 4 + lanes.length * LANE,
    tick: (position, interval) => axis.tick(position, interval),
    centred: () => axis === AXES["Step order"],
    describe: (event, y) => {
      const block = y < depths * ROW && blockAround(event, Math.floor(y / ROW));
      return block ? describeBlock(block) : describeEvent(event);
    },
    paint: (chart) => {
      chart.text("control", GUTTER - 8, ROW / 2, "right");
      chart.text("steps", GUTTER - 8, (depths + 0.5) * ROW, "right");
      for (const { name, depth, first, end } of blocks) {
        const [span, label] = [
          chart.span(first, end),
          hasBackticks ? name : name.replaceAll("`", ""),
        ];
        if (depth < depths && span[1] > span[0])
          chart.labelledBox("control", label, span, depth * ROW + 1, ROW - 2);
      }
      for (const { item, left, right } of chart.columns(
        (at) => view.edges[at + 1] - view.edges[at],
      )) {
        chart.labelledBox(
          "step",
          steps[events[item].step].name,
          [left, right],
          depths * ROW + 1,
          ROW - 2,
        );
      }
      const top = (depths + 1) * ROW + 4;
      if (axis !== AXES["This CPU"]) paintPhases(chart, lanes, top);
      else
        chart.text(
          "Phases are modelled, so they have no place on this axis.",
          GUTTER,
          top + LANE / 2,
        );
    },
  });
  const live = new Chart(view, {
    ...shared,
    label: "The memory that is live on all tiles during each step, by kind",
    height: () => 130,
    weight: (at) => totals[at],
    describe: describeLiveMemory,
    paint: (chart) => {
      chart.stack(chart.byteScale(greatest(totals)), (at) => events[at].memory);
      paintLifetime(chart);
    },
  });
  const fullest = new Chart(view, {
    ...shared,
    label: "The memory of the fullest tile during each step",
    height: () => 84,
    weight: (at) => events[at].fullest,
    describe: describeLiveMemory,
    paint: (chart) => {
      const most = Math.max(peaks[profile.fullestTile].total, nearCapacity ? target.capacity : 0);
      const y = chart.byteScale(most);
      for (const { item, left, right } of chart.columns((at) => events[at].fullest)) {
        const [top, over] = [
          Math.round(y(events[item].fullest)),
          target.capacity && events[item].fullest > target.capacity,
        ];
        chart.rectangle(
          over ? "bad" : "reserved",
          left,
          top,
          right - left,
          chart.floor - top,
          0.35,
        );
        chart.rectangle(over ? "bad" : "dim", left, top, right - left, 2);
      }
      chart.capacityLine(y);
    },
  });

  const arrange = (label) => {
    axis = AXES[label];
    hint.textContent = axis.hint + (isParallel && axis === AXES.Cycles ? PARALLEL_HINT : "");
    view.layOut(events.map(axis.width));
  };
  const labels = Object.keys(AXES).filter((label) => isTimed || label !== "This CPU");
  charts.firstChild.append(view.reset, choice(labels, arrange, labels[totalCycles > 0 ? 0 : 1]));
  const title = (text) => el("h3", {}, text);
  const hasLanes = target.chips > 1 && target.chips <= MAX_LANES;
  charts.append(hint);
  if (hasLanes) charts.append(chipLanes(view, () => axis === AXES.Cycles).canvas);
  if (hasLanes && isTraining) charts.append(legend(phasesInUse));
  charts.append(
    flow.canvas,
    title("Live memory on all tiles"),
    live.canvas,
    legend(memoryKinds),
  );
  charts.append(title("On the fullest tile of the moment"), fullest.canvas);
  const ownSpan = () => (chosen.event === null ? [] : [[chosen.event, chosen.event + 1]]);
  watch(() => view.reveal(...(chosen.tensor ? spansOf(chosen.tensor) : ownSpan())));
}
