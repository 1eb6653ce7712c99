// Each tile at its own peak.

/** Against its capacity, a nearly empty machine would show nothing. */
const nearCapacity =
  target.capacity !== null && peaks[profile.fullestTile].total > target.capacity / 5;

function addMemoryChart() {
  const [view, charts] = [new View(), byId("memory").querySelector(".charts")];
  let [order, byTile, toCapacity] = [[], true, false];

  const weight = (item) => chosen.tensor?.mapping.on(order[item]) ?? peaks[order[item]].total;

  function paintAll(chart) {
    const y = chart.byteScale(
      Math.max(peaks[profile.fullestTile].total, toCapacity ? target.capacity : 0),
    );
    chart.stack(y, (item) => peaks[order[item]].memory);
    for (let chip = 1; byTile && chip < target.chips && target.chips <= 64; chip++) {
      const start = chip * target.tilesPerChip;
      if (view.from < start && start < view.to)
        chart.rectangle("dim", Math.floor(chart.x(start)), 0, 1, chart.floor, 0.5);
    }
    chart.capacityLine(y);
  }

  function paintTensor(chart) {
    const y = chart.byteScale(1.15 * chosen.tensor.mapping.most);
    for (const { item, left, right } of chart.columns(weight)) {
      const top = y(weight(item));
      chart.rectangle(
        chosen.tensor.live ? "temporaries" : "always live",
        left,
        top,
        right - left,
        chart.floor - top,
      );
    }
    chart.text(
      `${chosen.tensor.offChip ? "Off chip:" : "Only"} ${chosen.tensor.name}. Click for all the memory.`,
      GUTTER + 8,
      7,
      "left",
      "accent",
    );
  }

  const chart = new Chart(view, {
    label: "The memory of each tile at its peak, by kind",
    height: () => 240,
    bars: true,
    paint: (chart) => (chosen.tensor ? paintTensor(chart) : paintAll(chart)),
    weight,
    centred: () => true,
    tick: (position) => (byTile ? String(position) : `#${position + 1}`),
    chosen: () => order.indexOf(chosen.tile),
    choose: (item) => choose({ tile: order[item] }),
    describe: (item) => {
      const { memory, total } = peaks[order[item]];
      const parts = chosen.tensor
        ? row(named(chosen.tensor.name), bytes(weight(item)))
        : kindRows(memoryKinds, memory, bytes);
      return [row(el("b", {}, `Tile ${order[item]}`), bytes(total)), parts];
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
  charts.append(
    chart.canvas,
    legend(memoryKinds, "Each tile at its own peak. Click to choose, drag to zoom."),
  );
  watch(() => view.reveal([0, 1].map((past) => order.indexOf(chosen.tile) + past)));
}
