// A table that sorts and filters all its rows, and builds only those that it shows.

const FIRST_ROWS = 12;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * Each column has a `title` and a `value` to sort by. It shows a `cell` made from the row, or a
 * number in its `format`, or else the value as text, which is also what the filter searches.
 */
function addTable(section, { rows, columns, sortBy, noun, isChosen }) {
  let [order, descending, shown, sorted] = [null, false, FIRST_ROWS, rows];
  const [body, footer] = [el("tbody"), note()];
  const filter = el("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: `Filter ${noun}s`,
  });
  const isText = (column) => typeof column.value(rows[0]) === "string";
  const className = (column) => (column.format ? "number" : "");

  function cell(column, item) {
    const value = column.value(item);
    const plain = () => (column.format ? (value ? column.format(value) : "") : named(value));
    return el("td", { className: className(column) }, column.cell?.(item) ?? plain());
  }

  function render() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = (item) =>
      columns.some((c) => isText(c) && c.value(item).toLowerCase().includes(wanted));
    const matching = wanted ? sorted.filter(matches) : sorted;
    const line = (item) =>
      el(
        "tr",
        { item },
        columns.map((column) => cell(column, item)),
      );
    fill(body, matching.slice(0, shown).map(line));
    markChoice();
    const more = () => {
      shown = Math.min(shown * 4, shown + 1000);
      render();
      (footer.querySelector("button") ?? [...body.querySelectorAll("button")].at(-1))?.focus();
    };
    const total = count(matching.length, wanted ? `matching ${noun}` : noun);
    if (shown < matching.length)
      fill(footer, `${whole(shown)} of ${total}`, link("Show more", more));
    else fill(footer, total);
  }

  function markChoice() {
    for (const line of body.rows) line.classList.toggle("chosen", isChosen(line.item));
  }

  function sort(column) {
    const text = rows.length > 0 && isText(column);
    [order, descending] = [column, column === order ? !descending : !text];
    const compare = text ? collator.compare : (a, b) => a - b;
    sorted = rows.toSorted(
      (a, b) => (descending ? -1 : 1) * compare(column.value(a), column.value(b)),
    );
    const direction = descending ? "descending" : "ascending";
    headings.forEach(
      (heading, at) => (heading.ariaSort = columns[at] === column ? direction : null),
    );
    render();
  }

  const headings = columns.map((column) => {
    const button = el(
      "button",
      { onclick: () => sort(column), title: column.help ?? "" },
      column.title,
    );
    return el("th", { className: className(column) }, button);
  });
  filter.oninput = render;
  footer.classList.add("more");
  section.querySelector(".toolbar").append(filter);
  section.append(
    box("scroller", el("table", {}, el("thead", {}, el("tr", {}, headings)), body)),
    footer,
  );
  sort(columns.find((column) => column.title === sortBy));
  watch(markChoice);
}

function addStepTable() {
  const inAll = (step) => step.total * step.executions;
  const dearest = greatest(steps.map(inAll));
  const name = (step) => nameLink(step.name, () => goTo("timeline", { event: step.firstEvent }));
  const columns = [
    { title: "Name", value: (step) => step.name, cell: name },
    {
      title: "Codelets",
      value: (step) => step.codelets.map(([name]) => name).join(", ") || step.kind,
    },
    {
      title: "Times",
      value: (step) => step.executions,
      format: whole,
      cell: (step) => whole(step.executions),
    },
    { title: "Cycles each", value: (step) => step.total, format: whole },
    {
      title: "Share",
      help: "Of all cycles",
      value: inAll,
      format: (cycles) => percent(cycles, totalCycles),
    },
    {
      title: "Cycles in all",
      value: inAll,
      cell: (step) => meter(cycleKinds, step.cycles, dearest / step.executions),
    },
    {
      title: "Tiles",
      help: "Those that compute",
      value: (step) => step.compute.tiles,
      format: whole,
    },
    {
      title: "Balance",
      help: "The compute cycles of the mean tile that it may use, as a share of the slowest's",
      value: (step) => step.compute.total / (step.tiles[1] - step.tiles[0] || 1) / (step.compute.most || 1),
      format: (share) => percent(share, 1),
    },
    {
      title: "Received",
      help: "From other tiles, each time",
      value: (step) => step.received.total,
      format: bytes,
    },
  ];
  if (isTimed) {
    const value = (step) => (step.measured ? meanTime(step.measured) : 0);
    columns.push({
      title: "This CPU",
      help: "The measured mean of one execution",
      value,
      format: duration,
    });
  }
  const isChosen = (step) => step === steps[events[chosen.event]?.step];
  addTable(byId("steps"), { rows: steps, columns, sortBy: "Share", noun: "step", isChosen });
}

function addTensorTable() {
  const lifetime = (tensor) => {
    const [spans, colour] = [[], paint(tensor.live ? "temporaries" : "always live")];
    // Gaps too narrow to see are closed, since a function's temporary is live at each of its calls.
    for (const [first, end] of spansOf(tensor)) {
      if (spans.length > 0 && first - spans.at(-1)[1] < events.length / 100) spans.at(-1)[1] = end;
      else spans.push([first, end]);
    }
    const style = ([first, end]) =>
      `${colour} left: min(${percent(first, events.length)}, 100% - 2px); width: ${percent(end - first, events.length)}`;
    return box(
      "meter",
      spans.map((span) => el("span", { className: "span", style: style(span) })),
    );
  };
  const columns = [
    { title: "Name", value: (tensor) => tensor.name, cell: tensorLink },
    { title: "Type and shape", value: describeTensor },
    { title: "Size", value: (tensor) => tensor.mapping.total + tensor.offChip, format: bytes },
    { title: "Tiles", value: (tensor) => tensor.mapping.tiles, format: whole },
    { title: "Most on one", value: (tensor) => tensor.mapping.most, format: bytes },
    {
      title: "Kind",
      value: (tensor) => (tensor.offChip ? "off chip" : tensor.live ? "temporary" : "always live"),
    },
    {
      title: "Live during",
      help: "The steps, in the order of running",
      value: (tensor) => sum(spansOf(tensor).map(([first, end]) => end - first)),
      cell: lifetime,
    },
  ];
  const isChosen = (tensor) => tensor === chosen.tensor;
  addTable(byId("tensors"), { rows: variables, columns, sortBy: "Size", noun: "tensor", isChosen });
}
