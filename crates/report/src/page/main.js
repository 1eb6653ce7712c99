// Builds the page, with the fullest tile and the dearest step chosen.

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  Object.assign(byId("theme"), {
    textContent: dark ? "Light" : "Dark",
    onclick: () => setDark(!dark),
  });
  watchers.forEach((update) => update());
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setDark(prefersDark.matches);
setDark(prefersDark.matches);

const costs = events.map(AXES.Cycles.width);
if (costs.length > 0) chosen.event = costs.indexOf(greatest(costs));

// The charts come last, since a scroll bar changes their width.
addOverview();
addTilePanel();
addStepPanel();
addStepTable();
addTensorTable();
addMemoryChart();
addTimeline();
