// A canvas that shows a row of items, of any widths, and can be zoomed and chosen from.

const GUTTER = 72;
const AXIS_HEIGHT = 22;
/** The numbers of the kinds of memory from the bottom up: what never changes comes first. */
const STACKING = [...memoryKinds.keys()].sort((a, b) => layerOf(a) - layerOf(b));

function layerOf(kind) {
  return ["always live", "temporaries", "buffers"].indexOf(memoryKinds[kind]);
}

/** A row of items and the stretch of it that is in sight, which several charts may share. */
class View {
  charts = [];
  reset = el("button", { onclick: () => this.show(0, this.length) }, "Zoom out");

  /** Item `i` is to lie from `edges[i]` to `edges[i + 1]`. */
  layOut(widths) {
    this.edges = new Float64Array(widths.length + 1);
    widths.forEach((width, at) => (this.edges[at + 1] = this.edges[at] + width));
    this.items = widths.length;
    this.length = this.edges[this.items] || 1;
    this.show(0, this.length);
  }

  show(from, to) {
    const span = clamp(to - from, Math.min(4, this.length), this.length);
    this.from = clamp(from, 0, this.length - span);
    this.to = this.from + span;
    this.reset.hidden = span === this.length;
    this.draw();
  }

  zoom(factor, about) {
    this.show(about - (about - this.from) * factor, about + (this.to - about) * factor);
  }

  itemAt(position) {
    return Math.min(
      this.items - 1,
      bisect(this.items, (at) => this.edges[at + 1] > position),
    );
  }

  /** Pans to the first of some spans of items, unless one is in sight. */
  reveal(...spans) {
    const { edges, from, to } = this;
    const [start, half] = [edges[spans[0]?.[0]], (to - from) / 2];
    const isSeen = ([first, end]) => edges[end] >= from && edges[first] <= to;
    if (spans.length === 0 || spans.some(isSeen)) this.draw();
    else this.show(start - half, start + half);
  }

  draw() {
    this.charts.forEach((chart) => chart.draw());
  }
}

/**
 * `spec` has the chart's `label`, and functions: `height()`, `paint(chart)`, `chosen()` and
 * `choose(item)`, and `describe(item, y)` for the tooltip. Optionally it has `tick(position,
 * interval)` for an axis, whose ticks may be `centred()` on items; `weight(item)`, which picks the
 * item under the pointer as `columns` does; `bars`, if its items stand apart; and `itemAt(x, y)`, if
 * it places them itself.
 */
class Chart {
  constructor(view, spec) {
    Object.assign(this, { view, spec });
    this.canvas = el("canvas", { tabIndex: 0, role: "img", ariaLabel: spec.label });
    this.context = this.canvas.getContext("2d");
    view.charts.push(this);
    this.listen();
  }

  x(position) {
    const { from, to } = this.view;
    return GUTTER + clamp((position - from) / (to - from), 0, 1) * (this.width - GUTTER);
  }

  position(x) {
    const { from, to } = this.view;
    return from + clamp((x - GUTTER) / (this.width - GUTTER), 0, 1) * (to - from);
  }

  /** The left and right of the items from `first` up to `end`. */
  span(first, end = first + 1) {
    return [this.x(this.view.edges[first]), this.x(this.view.edges[end])];
  }

  eachVisible(visit) {
    const { view } = this;
    for (
      let at = Math.max(0, view.itemAt(view.from));
      at < view.items && view.edges[at] < view.to;
      at++
    ) {
      if (view.edges[at + 1] > view.edges[at]) visit(at, ...this.span(at));
    }
  }

  /** The items in sight. Where several share a column the heaviest stands for all, so no peak is lost. */
  columns(weight) {
    // One full tile among thousands must be wide enough to see and to click.
    const isCrowded = this.spec.bars && this.view.to - this.view.from > this.width / 3;
    const [columns, grain] = [[], isCrowded ? 3 : 1];
    const snap = (x) => GUTTER + Math.floor((x - GUTTER) / grain) * grain;
    this.eachVisible((item, left, right) => {
      const last = columns.at(-1);
      [left, right] = [snap(left), Math.max(snap(left) + grain, snap(right))];
      if (last?.left !== left) columns.push({ item, left, right });
      else if (weight(item) > weight(last.item) && right > last.right)
        columns.splice(-1, 1, { item, left, right });
      else if (weight(item) > weight(last.item)) last.item = item;
      else if (right > last.right) columns.push({ item, left: last.right, right });
    });
    return columns;
  }

  rectangle(colour, left, top, width, height, opacity = 1) {
    Object.assign(this.context, { fillStyle: this.colour(colour), globalAlpha: opacity });
    // On a display scaled by a fraction, edges between its pixels would show as seams.
    const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
    const [x, y] = [snap(left), snap(top)];
    this.context.fillRect(x, y, snap(left + width) - x, snap(top + height) - y);
    this.context.globalAlpha = 1;
  }

  text(text, x, y, textAlign = "left", colour = "dim") {
    Object.assign(this.context, { fillStyle: this.colour(colour), textAlign });
    this.context.fillText(text, x, y);
  }

  /** A box with as much of its name as fits. A path loses its outer scopes, and a last part its middle. */
  labelledBox(colour, name, [left, right], top, height, opacity = 1) {
    const width = right - left;
    this.rectangle(colour, left, top, width > 3 ? width - 1 : Math.max(width, 1), height, opacity);
    if (width < 36) return;
    const fits = (text) => this.context.measureText(text).width <= width - 10;
    const parts = /^[^/]* /.test(name) ? [name] : name.split("/");
    const last = [...parts.at(-1)];
    const tail = (dropped) => (dropped ? "…/" : "") + parts.slice(dropped).join("/");
    const ends = (n) => [...last.slice(0, n >> 1), "…", ...last.slice(last.length - n + (n >> 1))];
    const dropped = bisect(parts.length, (n) => fits(tail(n)));
    const shortened = () => ends(bisect(last.length, (n) => !fits(ends(n + 1).join("")))).join("");
    const text =
      dropped < parts.length ? tail(dropped) : fits(parts.at(-1)) ? parts.at(-1) : shortened();
    this.text(text, left + 5, top + height / 2, "left", "text");
  }

  /** Draws a scale of bytes that reaches `most`, and returns the y of each number of bytes. */
  byteScale(most) {
    const top = Math.max(most, 4) * 1.04;
    const y = (value) => this.floor - (value / top) * (this.floor - 12);
    const interval = 2 ** Math.max(0, Math.ceil(Math.log2(top / (this.floor / 28))));
    for (let value = 0; value <= top; value += interval) {
      this.rectangle("line", GUTTER, Math.round(y(value)) - 1, this.width, 1);
      this.text(
        value ? bytes(value) : "0",
        GUTTER - 8,
        Math.min(y(value), this.height - 6),
        "right",
      );
    }
    return y;
  }

  /** Draws each item's memory as a stack of its kinds. */
  stack(y, memoryOf) {
    for (const { item, left, right } of this.columns((item) => sum(memoryOf(item)))) {
      const gap = this.spec.bars && right - left >= 8 ? Math.ceil((right - left) / 12) : 0;
      let below = 0;
      for (const kind of STACKING) {
        const [bottom, top] = [
          Math.round(y(below)),
          Math.round(y((below += memoryOf(item)[kind]))),
        ];
        this.rectangle(memoryKinds[kind], left + (gap >> 1), top, right - left - gap, bottom - top);
      }
    }
  }

  capacityLine(y) {
    const level = Math.round(y(target.capacity));
    if (!target.capacity || level < 0) return;
    this.rectangle("card", GUTTER, level - 1, this.width, 3);
    for (let x = GUTTER; x < this.width; x += 8) this.rectangle("bad", x, level, 5, 1);
    // In the gutter it hides at most a figure of the scale.
    this.rectangle("card", 0, level - 19, GUTTER - 2, 38);
    this.text("capacity", GUTTER - 8, Math.max(level - 6, 6), "right", "bad");
    this.text(bytes(target.capacity), GUTTER - 8, Math.max(level + 6, 18), "right", "bad");
  }

  draw() {
    const { canvas, context, spec } = this;
    if (!canvas.isConnected) return;
    const [style, ratio] = [getComputedStyle(canvas), devicePixelRatio];
    this.floor = spec.height();
    [this.width, this.height] = [canvas.clientWidth, this.floor + (spec.tick ? AXIS_HEIGHT : 0)];
    this.colour = once((name) => style.getPropertyValue(property(name)));
    canvas.style.height = `${this.height}px`;
    [canvas.width, canvas.height] = [this.width * ratio, this.height * ratio];
    if (this.width <= GUTTER) return;
    context.scale(ratio, ratio);
    Object.assign(context, { font: `11.5px ${style.fontFamily}`, textBaseline: "middle" });
    spec.paint(this);
    if (spec.tick) this.drawAxis();
    this.drawChoice();
    if (this.drag?.zooms)
      this.rectangle("accent", this.drag.from, 0, this.drag.to - this.drag.from, this.floor, 0.2);
  }

  drawAxis() {
    const { from, to } = this.view;
    const least = Math.max(1, (to - from) / ((this.width - GUTTER) / 90));
    const interval = [1, 2, 5, 10]
      .map((n) => n * 10 ** Math.floor(Math.log10(least)))
      .find((n) => n >= least);
    const shift = this.spec.centred?.() ? 0.5 : 0;
    for (let tick = 0; tick <= (to - from) / interval; tick++) {
      const position = (Math.ceil((from - shift) / interval) + tick) * interval;
      const [x, label] = [this.x(position + shift), this.spec.tick(position, interval)];
      if (x + this.context.measureText(label).width / 2 >= this.width) break;
      this.rectangle("dim", Math.floor(x), this.floor, 1, 4, 0.6);
      this.text(label, x, this.floor + 14, "center");
    }
  }

  drawChoice() {
    const [item, { edges, from, to }] = [this.spec.chosen(), this.view];
    if (this.spec.itemAt || item === null || edges[item] > to || edges[item + 1] < from) return;
    let [left, right] = this.span(item).map(Math.round);
    // The outline must not hide a narrow item.
    if (right - left < 8) [left, right] = [left - 4, Math.min(right + 4, this.width)];
    Object.assign(this.context, { strokeStyle: this.colour("text"), globalAlpha: 0.65 });
    this.context.strokeRect(left + 0.5, 0.5, right - left - 1, this.floor - 1);
    this.context.globalAlpha = 1;
  }

  /** The item that is drawn at `x`. */
  itemUnder(x, y) {
    const { weight, itemAt } = this.spec;
    if (itemAt) return itemAt(this.position(x), y);
    const column = weight && this.columns(weight).find(({ right }) => x < right);
    return column?.item ?? this.view.itemAt(this.position(x));
  }

  listen() {
    const { canvas, view, spec } = this;
    const xOf = (input) => input.clientX - canvas.getBoundingClientRect().left;
    const yOf = (input) => input.clientY - canvas.getBoundingClientRect().top;
    canvas.onpointerdown = (input) => {
      if (input.button !== 0 || view.items === 0) return;
      this.drag = { from: xOf(input), y: yOf(input) };
      if (input.isTrusted) canvas.setPointerCapture(input.pointerId);
    };
    canvas.onpointermove = (input) => {
      const x = xOf(input);
      const idle = !this.drag && x >= GUTTER && view.items > 0;
      showTooltip(input, idle && spec.describe(this.itemUnder(x, yOf(input)), yOf(input)));
      if (!this.drag) return;
      Object.assign(this.drag, { to: x, zooms: Math.abs(x - this.drag.from) > 4 });
      this.draw();
    };
    canvas.onpointerup = () => {
      const { drag } = this;
      this.drag = null;
      if (drag?.zooms)
        view.show(...[drag.from, drag.to].sort((a, b) => a - b).map((x) => this.position(x)));
      else if (drag) spec.choose(this.itemUnder(drag.from, drag.y));
    };
    canvas.onpointerleave = canvas.onpointercancel = (input) => {
      this.drag = null;
      showTooltip(input, null);
    };
    canvas.ondblclick = view.reset.onclick;
    canvas.onwheel = (input) => {
      const across = input.deltaX || (input.shiftKey ? input.deltaY : 0);
      const shift = (across / this.width) * (view.to - view.from);
      if (input.ctrlKey || input.metaKey)
        view.zoom(1.01 ** clamp(input.deltaY, -40, 40), this.position(xOf(input)));
      else if (input.shiftKey || Math.abs(across) > Math.abs(input.deltaY))
        view.show(view.from + shift, view.to + shift);
      else return;
      input.preventDefault();
    };
    canvas.onkeydown = (input) => {
      const [item, move] = [spec.chosen(), { ArrowLeft: -1, ArrowRight: 1 }[input.key]];
      const factor = { "+": 0.5, "=": 0.5, "-": 2 }[input.key];
      if (item === null || input.ctrlKey || input.metaKey || input.altKey) return;
      if (move) spec.choose(clamp(item + move, 0, view.items - 1));
      else if (factor) view.zoom(factor, clamp(view.edges[item], view.from, view.to));
      else return;
      input.preventDefault();
    };
    addEventListener("resize", () => this.draw());
  }
}

function showTooltip({ clientX, clientY }, contents) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !contents;
  if (!contents) return;
  fill(tooltip, ...contents);
  const beside = (at, size, room) => Math.max(0, at + 16 + size < room ? at + 16 : at - 16 - size);
  const x = beside(clientX, tooltip.offsetWidth, innerWidth - 16);
  tooltip.style.translate = `${x}px ${beside(clientY, tooltip.offsetHeight, innerHeight)}px`;
}
