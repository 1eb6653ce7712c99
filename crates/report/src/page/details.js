// The panels beside the charts: the chosen tile and the chosen step.

const FIRST_TENSORS = 20;

const describeTensor = ({ dtype, shape }) => `${dtype}[${shape.join(", ")}]`;

function tensorLink(tensor) {
  const change = {
    tensor,
    tile: tensor.mapping.on(chosen.tile) ? chosen.tile : tensor.mapping.fullest,
  };
  const button = nameLink(tensor.name, () => goTo("memory", change));
  button.title = `${tensor.name}\n${describeTensor(tensor)}`;
  return button;
}

/** The tensors that are live during `event`, largest first by `size`. */
function liveTensors(event, size) {
  const live = variables.filter((tensor) => size(tensor) > 0 && isLive(tensor, event));
  live.sort((a, b) => size(b) - size(a));
  const line = (tensor) =>
    row(
      [swatch(tensor.live ? "temporaries" : "always live"), tensorLink(tensor)],
      bytes(size(tensor)),
    );
  const rest = live.splice(FIRST_TENSORS);
  const more =
    rest.length > 0 &&
    row(link(`and ${whole(rest.length)} more`, expand), bytes(sum(rest.map(size))));
  function expand() {
    expandInto(more, [box("", rest.map(line))]);
  }
  return live.length > 0 ? [live.map(line), more] : note("No tensors");
}

function addTilePanel() {
  const [body, size] = [el("div"), el("b")];
  const input = el("input", {
    type: "number",
    min: 0,
    max: tiles.length - 1,
    required: true,
    ariaLabel: "Tile",
  });
  input.oninput = () => {
    if (input.validity.valid) return choose({ tile: input.valueAsNumber });
    size.textContent = "";
    fill(body, note(`There is no such tile. Give a number from 0 to ${tiles.length - 1}.`));
  };
  byId("tile").append(row(el("h2", {}, "Tile", input), size), body);
  watch(() => {
    const { memory, event, total } = peaks[chosen.tile];
    input.value = chosen.tile;
    size.textContent = target.capacity
      ? `${bytes(total)} · ${percent(total, target.capacity)}`
      : bytes(total);
    size.className = target.capacity && total > target.capacity ? "bad" : "";
    const when =
      event === null
        ? "every step"
        : nameLink(steps[events[event].step].name, () => goTo("timeline", { event }));
    const chip =
      target.chips > 1
        ? `On chip ${Math.floor(chosen.tile / target.tilesPerChip)}; fullest`
        : "Fullest";
    fill(
      body,
      meter(memoryKinds, memory, Math.max(total, target.capacity)),
      box("pairs", kindRows(memoryKinds, memory, bytes)),
      el("h3", { className: "when" }, `${chip} at\u00a0`, when),
      liveTensors(event, (tensor) => tensor.mapping.on(chosen.tile)),
    );
  });
}

/** One of a step's figures across its tiles. A bar is as wide as the share of its tiles that have any. */
function spreadBars(title, kind, { bars, busy, most, tiles: used }, [first, end], format) {
  const tilesBefore = (at) => Math.ceil((at * (end - first)) / bars.length);
  const bar = (value, at) => {
    const width = percent(busy[at], tilesBefore(at + 1) - tilesBefore(at));
    const height = value ? Math.max(5, (100 * value) / most) : 0;
    return el("span", {}, el("i", { style: `${paint(kind)} width: ${width}; height: ${height}%` }));
  };
  return (
    used > 0 && [
      row(title, `up to ${format(most)} on ${count(used, "tile")}`),
      box("bars", bars.map(bar)),
    ]
  );
}

function describeStep(at) {
  const [event, step] = [events[at], steps[events[at].step]];
  const codelets = step.codelets
    .map(([name, vertices]) => `${whole(vertices)} × ${name}`)
    .join(", ");
  const spreads = [
    spreadBars("compute", "compute", step.compute, step.tiles, (cycles) => count(cycles, "cycle")),
    spreadBars("sent", "exchange", step.sent, step.tiles, bytes),
    spreadBars("received", "exchange", step.received, step.tiles, bytes),
    spreadBars("copied", "copy", step.copied, step.tiles, bytes),
  ].filter(Boolean);
  const share = `${percent(step.total * event.executions, totalCycles)} of the run`;
  return [
    el("h2", {}, step.name),
    note(codelets || step.kind),
    meter(cycleKinds, step.cycles, step.total),
    box("pairs", kindRows(cycleKinds, step.cycles, whole)),
    el("h3", {}, "Here"),
    event.label && note(describeLabel(event.label)),
    row(
      `${count(step.total, "cycle")} × ${whole(event.executions)}`,
      event.executions ? share : "not the dearest case",
    ),
    event.measured && row("on this CPU, each", duration(meanTime(event.measured))),
    step.linkBytes > 0 && row("between chips", bytes(step.linkBytes)),
    step.hostBytes > 0 && row("to or from the host", bytes(step.hostBytes)),
    spreads.length > 0 && el("h3", {}, `Across tiles ${step.tiles[0]} to ${step.tiles[1] - 1}`),
    ...spreads,
    el("h3", {}, "Live tensors"),
    liveTensors(at, (tensor) => tensor.mapping.total),
  ];
}

function addStepPanel() {
  watch(() =>
    fill(
      byId("step"),
      ...(chosen.event === null ? [note("No step to show.")] : describeStep(chosen.event)),
    ),
  );
}
