// The headline figures, the findings and the small print.

const FIRST_FINDINGS = 4;
const FINDING_LABELS = {
  overflow: "Out of memory",
  memory_imbalance: "Uneven memory",
  compute_imbalance: "Uneven work",
  exchange_imbalance: "Uneven exchange",
  chip_imbalance: "Uneven chips",
  rearrangement: "Rearrangement",
  gather: "Gather",
};

const figure = (title, value, aside, ...rest) =>
  box(
    "figure",
    el("h3", {}, title),
    el("strong", {}, value),
    el("span", { className: "note" }, aside),
    rest,
  );

function memoryFigure() {
  const [peak, { capacity }] = [peaks[profile.fullestTile], target];
  const bar = meter(memoryKinds, peak.memory, Math.max(peak.total, capacity));
  const offChip = profile.offChipBytes ? `, and ${bytes(profile.offChipBytes)} off chip` : "";
  const inAll = `${bytes(sum(peaks.map((each) => each.total)))} on all tiles${offChip}`;
  if (!capacity)
    return figure(
      "Memory",
      bytes(peak.total),
      "on the fullest tile",
      bar,
      note(`${inAll}; the host has no limit`),
    );
  const over = peaks.filter((each) => each.total > capacity).length;
  const verdict = el("span", { className: over ? "bad" : "good" }, over ? "Does not fit" : "Fits");
  const aside = over
    ? `${count(over, "tile")} over`
    : `fullest tile ${percent(peak.total, capacity)}`;
  return figure(
    "Memory",
    verdict,
    aside,
    bar,
    note(`${bytes(peak.total)} of ${bytes(capacity)}; ${inAll}`),
  );
}

function cyclesFigure() {
  const time = `${duration((1e9 * totalCycles) / target.clockHz)} at ${rounded(target.clockHz / 1e9)} GHz`;
  const shares = cycleKinds
    .map((kind, at) => [kind, profile.cycles[at]])
    .filter(([, cycles]) => cycles > totalCycles / 200);
  const largest = shares.sort((a, b) => b[1] - a[1]).slice(0, 3);
  const text = largest
    .map(([kind, cycles]) => `${whole((100 * cycles) / totalCycles)}% ${kind}`)
    .join(", ");
  return figure(
    "Cycles",
    whole(totalCycles),
    time,
    meter(cycleKinds, profile.cycles, totalCycles),
    note(text),
  );
}

function exchangeFigure() {
  const links =
    profile.linkBytes > 0 && note(`${bytes(profile.linkBytes)} over the links between chips`);
  const exchanging = steps.filter((step) => step.received.total > 0).length;
  const where = note(`in ${whole(exchanging)} of ${count(steps.length, "distinct step")}`);
  return figure("Exchange", bytes(profile.exchangeBytes), "received by tiles", where, links);
}

function measuredFigure() {
  const times = programs.map((program) => program.measured).filter(Boolean);
  const runs = greatest(times.map(([runs]) => runs));
  const how = note(
    runs === 1 ? "one run" : `the mean of ${count(runs, "run")}`,
    ", with a clock on every step",
  );
  return figure("This CPU", duration(sum(times.map(meanTime))), "measured", how);
}

/** Sets `names` in a message apart, unless a name has a backtick, which would confuse the pairs. */
const hasBackticks = [...steps, ...variables].some(({ name }) => name.includes("`"));
const prose = (message) =>
  hasBackticks
    ? message
    : message.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part));

function finding({ kind, step, message }) {
  const remedies =
    kind === "overflow" &&
    el(
      "ul",
      {},
      profile.remedies.map((text) => el("li", {}, prose(text))),
    );
  const isOfMemory = ["overflow", "memory_imbalance"].includes(kind);
  const event = isOfMemory ? peaks[profile.fullestTile].event : (steps[step]?.firstEvent ?? null);
  const show = [
    isOfMemory && link("Show tile", () => goTo("memory", { tile: profile.fullestTile })),
    event !== null && link("Show step", () => goTo("timeline", { event })),
  ];
  const label = el("span", { className: "label" }, FINDING_LABELS[kind] ?? kind);
  return box(`finding ${kind}`, label, box("", prose(message), remedies), show);
}

function addOverview() {
  document.title = `${target.title} · tilegraph profile`;
  const each = target.replicas > 1 ? `each of ${target.replicas} replicas of ` : "";
  byId("target").textContent = each + target.title;
  byId("figures").append(memoryFigure(), cyclesFigure(), dearestFigure(), exchangeFigure());
  if (isTimed) byId("figures").append(measuredFigure());

  const [section, findings] = [byId("findings"), profile.findings.map(finding)];
  const rest = findings.splice(
    findings.length > FIRST_FINDINGS + 1 ? FIRST_FINDINGS : findings.length,
  );
  const more = link(`Show ${rest.length} more`, () => expandInto(more, rest));
  section.append(...findings, ...(rest.length ? [more] : []));
  const nothing = target.capacity
    ? "No overflow, and no imbalance or rearrangement worth 2% of the cycles."
    : "No rearrangement worth 2% of the cycles. Memory and balance are not judged on the host.";
  if (findings.length === 0) section.append(note(nothing));

  const notes = [
    "Totals are for one run of each program. A while loop counts as one pass, and a branch as its dearest case.",
    steps.some((step) => step.hasExtents) && "Run-time extents count at full capacity.",
    !target.capacity && "On the host, exchange is counted but never performed.",
  ];
  byId("notes").textContent = notes.filter(Boolean).join(" ");
}
