// Builds the page, with the fullest tile chosen, and the step that overflows it or else the dearest.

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

const costs = events.map(cyclesOf);
if (costs.length > 0) chosen.event = costs.indexOf(greatest(costs));
if (isOverflowing) chosen.event = peaks[profile.fullestTile].event ?? chosen.event;

// The charts come last, since a scroll bar changes their width.
addOverview();
addLayerTree();
addChipPanel();
addTilePanel();
addStepPanel();
addStepTable();
addTensorTable();
addMemoryChart();
addTimeline();
