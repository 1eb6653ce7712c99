// Uses the page as a reader would, and leaves a verdict in its title.
// `expected` has the `case`, and for a network the tiles, layers and name that its example was given.

const problems = [];
addEventListener("error", (error) => problems.push(`script error: ${error.message}`));
addEventListener("securitypolicyviolation", (error) =>
  problems.push(`tried to load ${error.blockedURI}`),
);
window.alert = () => problems.push("a name ran as a script");

{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const press = (within, label) =>
    all(`${within} button`)
      .find((button) => button.textContent === label)
      .click();
  const picture = (section) =>
    all(`${section} canvas`)
      .map((canvas) => canvas.toDataURL())
      .join();

  function expect(holds, otherwise) {
    if (!holds) throw new Error(otherwise);
  }

  function expectRedraw(section, what, act) {
    const before = picture(section);
    act();
    expect(picture(section) !== before, `${what} changed nothing`);
  }

  function column(table, title) {
    const at = all(`${table} th`).findIndex((heading) => heading.textContent === title);
    return all(`${table} tbody tr`).map((row) => row.cells[at].textContent);
  }

  function type(selector, value) {
    Object.assign(one(selector), { value }).dispatchEvent(new Event("input"));
  }

  /** Sends pointer events, each at its share of the way across the canvas. */
  function point(canvas, ...moves) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    for (const [name, share] of moves) {
      const place = { clientX: left + share * width, clientY: top + height / 2 };
      canvas.dispatchEvent(new PointerEvent(`pointer${name}`, place));
    }
  }

  /** The pixels of a canvas that have the colour of a kind of memory or cycle. */
  function pixels(canvas, kind) {
    const hex = getComputedStyle(canvas).getPropertyValue(`--${kind}`);
    const colour = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let found = 0;
    for (let at = 0; at < data.length; at += 4)
      found += colour.every((value, part) => data[at + part] === value);
    return found;
  }

  const network = {
    overview() {
      expect(one("#figures strong").textContent === "Fits", "no verdict on memory");
      expect(one("#figures").textContent.includes("measured"), "no measured time");
      expect(all(".finding").length > 0, "no findings");
      expect(
        one("header").textContent.includes("not measured on hardware"),
        "no word that it is a model",
      );
    },

    charts() {
      const [memory, [flow, live, fullest]] = [one("canvas"), all("canvas").slice(-3)];
      const wanted = [
        [memory, "temporaries"],
        [flow, "exchange"],
        [flow, "compute"],
        [flow, "control"],
        [live, "temporaries"],
        [fullest, "dim"],
      ];
      for (const [canvas, kind] of wanted)
        expect(pixels(canvas, kind) > 200, `no ${kind} in: ${canvas.ariaLabel}`);
      for (const label of ["Fullest first", "By tile", "Up to peak"]) press("#memory", label);
      expectRedraw("#memory", "the scale", () => press("#memory", "Up to capacity"));
      for (const label of ["Step order", "This CPU", "Cycles"])
        expectRedraw("#timeline", label, () => press("#timeline", label));
      expectRedraw("#timeline", "the theme", () => one("#theme").click());
    },

    zooming() {
      const whole = picture("#timeline");
      expectRedraw("#timeline", "dragging", () =>
        point(one("#timeline canvas"), ["down", 0.3], ["move", 0.5], ["up", 0.5]),
      );
      press("#timeline", "Zoom out");
      expect(picture("#timeline") === whole, "zooming out did not restore the timeline");
    },

    choosing() {
      point(one("#memory canvas"), ["move", 0.99], ["down", 0.99], ["up", 0.99]);
      const tile = one("#tile input").valueAsNumber;
      expect(
        tile >= 0.75 * expected.tiles && tile < expected.tiles,
        `a click at the far right chose tile ${tile}`,
      );
      expect(
        one("#tooltip").textContent.startsWith(`Tile ${tile}`),
        "the tooltip names another tile",
      );
      type("#tile input", 1);
      expect(
        one("#tile").textContent.includes(`${expected.name}/hidden4 KiB`),
        "tile 1 lacks its row of `hidden`",
      );
      const last = all("#steps tbody button").at(-1);
      last.click();
      expect(one("#step h2").textContent === last.textContent, "the panel shows another step");
      expectRedraw("#memory", "choosing a tensor", () => one("#tensors tbody button").click());
    },

    lifetimes() {
      const live = all("canvas").at(-2);
      for (const button of all("#tensors tbody button").slice(0, 12)) {
        point(one("#timeline canvas"), ["down", 0.9], ["move", 0.95], ["up", 0.95]);
        button.click();
        expect(pixels(live, "accent") > 0, `no lifetime is drawn for ${button.textContent}`);
        press("#timeline", "Zoom out");
      }
    },

    mistyping() {
      type("#tile input", expected.tiles);
      expect(one("#tile").textContent.includes("no such tile"), "another tile's figures are shown");
      type("#tile input", 0);
    },

    focus() {
      const more = all("#steps button").find((button) => button.textContent === "Show more");
      more?.focus();
      more?.click();
      expect(!more || one("#steps").contains(document.activeElement), "the focus was dropped");
    },

    sorting() {
      const cycles = () =>
        column("#steps", "Cycles each").map((text) => Number(text.replaceAll(",", "")));
      for (const sign of [-1, 1]) {
        press("#steps thead", "Cycles each");
        const values = cycles().map((value) => sign * value);
        const ascends = values.every((value, at) => at === 0 || values[at - 1] <= value);
        expect(ascends && values.length > 10, `out of order: ${cycles()}`);
      }
      press("#steps thead", "Cycles each");
      expect(cycles()[0] > cycles().at(-1), "the dearest step is not first");
      press("#tensors thead", "Name");
      expect(
        column("#tensors", "Name")[0] === `${expected.name}/activations`,
        "names do not ascend",
      );
      press("#tensors thead", "Name");
      expect(column("#tensors", "Name")[0] === `${expected.name}/wanted`, "names do not descend");
    },

    filtering() {
      const layer = `/layer${expected.layers - 1}/`;
      type("#steps input", layer.toUpperCase());
      const found = column("#steps", "Name").sort().join();
      expect(
        found === ["restore", "save"].map((step) => expected.name + layer + step).join(),
        `found ${found}`,
      );
      type("#steps input", "no such step");
      expect(all("#steps tbody tr").length === 0, "rows are left");
    },

    names() {
      for (const table of ["#steps", "#tensors"]) type(`${table} input`, "");
      for (const share of [0.2, 0.5, 0.9])
        all("canvas").forEach((canvas) => point(canvas, ["move", share]));
      expect(
        all("img, .injected").length === 0 && document.scripts.length === 3,
        "a name became markup",
      );
      expect(
        one("#findings").textContent.includes(expected.name),
        "the findings lost part of a name",
      );
    },
  };

  const text = (selector) => one(selector).textContent;

  /** Presses every button but the links, and points everywhere. A script error fails the page. */
  function everything() {
    for (const button of all(".toolbar button")) {
      button.click();
      for (const share of [0.1, 0.5, 0.99])
        all("canvas").forEach((it) => point(it, ["move", share], ["down", share], ["up", share]));
    }
    expect(!/NaN|undefined|Infinity/.test(text("main")), "a figure is not a number");
  }

  const cases = {
    network,
    control: {
      dearest() {
        expect(text("#figures").includes("large"), "the dearest layer is not named");
        expect(text("#chips .dearest button") === "Chip 1", "the busiest chip is not marked");
        expect(text("#findings").includes("Uneven chips"), "the idle chip is not found");
        expect(all("#timeline canvas").length === 4, "the chips have no lanes");
      },
      tree() {
        const before = all("#layers tbody tr").length;
        one("#layers tbody button").click();
        expect(all("#layers tbody tr").length === before + 1, "a layer did not open");
      },
      strip() {
        all("#steps tbody button")[0].click();
        const bars = all("#step .bars")[0].children;
        const filled = [...bars].map((bar) => parseFloat(bar.firstChild.style.width) / 100);
        const tiles = (1472 * filled.reduce((a, b) => a + b)) / bars.length;
        expect(Math.abs(tiles - 64) < 3, `64 busy tiles are drawn as ${tiles}`);
      },
      everything,
    },
    overflow: {
      step() {
        expect(text("#figures strong") === "Does not fit", "no verdict on memory");
        expect(text("#step").includes("huge"), "the page opens on another step");
        all("#steps tbody button")[0].click();
        expect(text("#step").includes("small"), "the dearest step is not the other one");
        press("#findings .overflow", "Show step");
        expect(text("#step").includes("huge"), "the finding leads to another step");
      },
      everything,
    },
    empty: { everything },
    host: {
      findings: () => expect(!text("#findings").includes("no imbalance"), "it claims a balance"),
      everything,
    },
  };

  addEventListener("load", () => {
    const checks = cases[expected.case];
    const ready = Math.round(performance.now());
    for (const [name, check] of Object.entries(checks)) {
      try {
        check();
      } catch (error) {
        problems.push(`${name}: ${error.message}`);
      }
    }
    const passed = `ok, ${Object.keys(checks).length} checks; the page was ready in ${ready} ms`;
    document.title = `verdict: ${problems.length > 0 ? problems.join("; ") : passed}`;
  });
}
