// Each tile at its own peak.

/** Against its capacity, a nearly empty machine would show nothing. */
const nearCapacity = target.capacity !== null && peaks[profile.fullestTile].total > target.capacity / 5;

function addMemoryChart() {
  const [view, charts] = [new View(), byId("memory").querySelector(".charts")];
  let [order, byTile, toCapacity] = [[], true, false];

  function paint(chart) {
    const y = chart.byteScale(Math.max(peaks[profile.fullestTile].total, toCapacity ? target.capacity : 0));
    if (chosen.tensor) paintTensor(chart, y);
    else chart.stack(y, (item) => peaks[order[item]].memory);
    for (let chip = 1; byTile && chip < target.chips && target.chips <= 64; chip++) {
      const start = chip * target.tilesPerChip;
      if (view.from < start && start < view.to) chart.rectangle("dim", Math.floor(chart.x(start)), 0, 1, chart.floor, 0.5);
    }
    chart.capacityLine(y);
  }

  function paintTensor(chart, y) {
    const bars = (colour, height) => {
      for (const { item, left, right } of chart.columns(height)) {
        const top = Math.min(y(height(item)), chart.floor - 2);
        if (height(item) > 0) chart.rectangle(colour, left, top, right - left, chart.floor - top);
      }
    };
    bars("control", (item) => peaks[order[item]].total);
    bars("accent", (item) => chosen.tensor.mapping.on(order[item]));
    chart.text(`In blue: ${chosen.tensor.name}`, GUTTER + 8, 24, "left", "accent");
  }

  const chart = new Chart(view, {
    label: "The memory of each tile at its peak, by kind",
    height: () => 240,
    gaps: true,
    paint,
    weight: (item) => peaks[order[item]].total,
    centred: () => true,
    tick: (position) => (byTile ? String(position) : `#${position + 1}`),
    chosen: () => order.indexOf(chosen.tile),
    choose: (item) => choose({ tile: order[item] }),
    describe: (item) => {
      const { memory, total } = peaks[order[item]];
      return [row(el("b", {}, `Tile ${order[item]}`), bytes(total)), kindRows(memoryKinds, memory, bytes)];
    },
  });

  const arrange = (label) => {
    [order, byTile] = [[...peaks.keys()], label === "By tile"];
    if (!byTile) order.sort((a, b) => peaks[b].total - peaks[a].total);
    view.layOut(order.map(() => 1));
  };
  const rescale = (label) => {
    toCapacity = label === "Up to capacity";
    view.draw();
  };
  const controls = [view.reset, choice(["By tile", "Fullest first"], arrange)];
  const scales = ["Up to capacity", "Up to peak"];
  if (target.capacity) controls.push(choice(scales, rescale, scales[nearCapacity ? 0 : 1]));
  charts.firstChild.append(...controls);
  charts.append(chart.canvas, legend(memoryKinds, "Each tile at its own peak. Click to choose, drag to zoom."));
  watch(() => view.reveal(order.indexOf(chosen.tile)));
}
