// A lane for each chip, in which chips that work side by side are seen to.

const CHIP_LANE = 24;
/** A machine with more chips gets no lanes. */
const MAX_LANES = 32;

/** For each chip, the numbers of its events in order of time. */
function eventsByChip() {
  const lanes = Array.from({ length: target.chips }, () => []);
  events.forEach((event, at) => {
    const [first, end] = steps[event.step].tiles.map((tile) => tile / target.tilesPerChip);
    for (let chip = Math.floor(first); chip < end && cyclesOf(event) > 0; chip++)
      lanes[chip].push(at);
  });
  return lanes.map((lane) => lane.sort((a, b) => events[a].start - events[b].start));
}

/** Neighbouring events of one outermost layer and one phase, as one stretch each. */
function stretchesOf(lane) {
  const stretches = [];
  for (const event of lane.map((at) => events[at])) {
    const [name, phase] = [outermostName(event.label?.layer ?? ""), event.label?.phase];
    const [last, end] = [stretches.at(-1), event.start + cyclesOf(event)];
    if (last?.name === name && last.phase === phase && event.start - last.end < 2) last.end = end;
    else stretches.push({ name, phase, start: event.start, end });
  }
  return stretches;
}

/** `isShown` says whether the axis of `view` is in cycles. */
function chipLanes(view, isShown) {
  const lanes = eventsByChip();
  const stretches = lanes.map(stretchesOf);
  const paint = (chart) => {
    if (!isShown()) return chart.text("Chips have their lanes on the axis of cycles.", GUTTER, 10);
    lanes.forEach((lane, chip) => {
      const top = chip * CHIP_LANE;
      chart.text(`chip ${chip}`, GUTTER - 8, top + CHIP_LANE / 2 - 1, "right");
      chart.rectangle("wash", GUTTER, top, chart.width, CHIP_LANE - 2, 0.6);
      let drawn = -1;
      for (const { name, phase, start, end } of stretches[chip]) {
        const span = [chart.x(start), chart.x(end)];
        if (span[1] === span[0] || Math.ceil(span[1]) === drawn) continue;
        drawn = Math.ceil(span[1]);
        chart.labelledBox(phase ?? "step", name, span, top, CHIP_LANE - 2, 0.55);
      }
      if (!lane.includes(chosen.event)) return;
      const event = events[chosen.event];
      const [left, right] = [event.start, event.start + cyclesOf(event)].map((at) => chart.x(at));
      chart.rectangle("text", left, top + CHIP_LANE - 5, Math.max(right - left, 3), 3);
    });
  };
  return new Chart(view, {
    label: "What each chip works on, by layer and by phase of training",
    height: () => (isShown() ? target.chips * CHIP_LANE : CHIP_LANE),
    paint,
    chosen: () => chosen.event,
    choose: (event) => event !== null && choose({ event }),
    itemAt: (position, y) => {
      const lane = (isShown() && lanes[Math.floor(y / CHIP_LANE)]) || [];
      const at = lane[bisect(lane.length, (place) => events[lane[place]].start > position) - 1];
      return at !== undefined && position <= events[at].start + cyclesOf(events[at]) ? at : null;
    },
    describe: (event) => event !== null && describeEvent(event),
  });
}
