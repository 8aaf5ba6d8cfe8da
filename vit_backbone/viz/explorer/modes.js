// What each mode shows. Given the page's choices, it returns a `legend` and a layer for each view.
// A layer may have a value for each patch, `fills` and `outlines` of patches, and `labels` on them.
// The mode's `scale` turns values into colours; its `swatches` explain the fills and outlines.
const MATCHES = 3; // listed for each camera
const GAMMA = 0.7; // brightens small weights
const CHOSEN = "#2ee6ff", CELL = "#ffb020", SMALL_GROUP = "#20242c", GROUP_EDGE = "#9aa0aa";
const GROUP_COLOURS = ["#ff3b30", "#2f7bff", "#ffe600", "#20c040", "#c44dff", "#ff8c00", "#ff9ec7", "#00a8a0"];

const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

// The few largest weights would leave the rest dark, so they share the top colour.
function weights(layers, legend) {
  const ranked = Float64Array.from(layers.flatMap((layer) => layer.values ?? [])).sort(), low = ranked[0];
  const span = Math.max(ranked[Math.floor(0.98 * ranked.length)] - low, 0.05 * (ranked.at(-1) - low), 1e-12);
  const scale = {
    name: "Weight",
    ticks: [percent(low), percent(low + span * 0.5 ** (1 / GAMMA)), `≥ ${percent(low + span)}`],
    format: (value) => `about ${percent(value)}`,
    position: (value) => ((value - low) / span) ** GAMMA,
  };
  return { layers, legend, scale };
}

const inChosenView = (state, read) => views.map((view) => (view === state.view ? { values: read(view) } : {}));
const inEveryView = (read) => views.map((view) => ({ values: read(view) }));
const ROLLOUT = "the heads' mean attention, multiplied through all blocks with the skip connections.";

function similar(state) {
  const layers = views.map((view) => {
    const values = cosinesWith(state.view, state.patch, view);
    const others = range(view.count).filter((patch) => view !== state.view || patch !== state.patch);
    const matches = others.sort((a, b) => values[b] - values[a]).slice(0, MATCHES);
    const outlines = matches.map((patch) => ({ patches: [patch], colour: "#fff" }));
    return { values, matches, outlines, labels: matches.map((patch, rank) => [patch, rank + 1]) };
  });
  return {
    layers,
    scale: { name: "Cosine", ticks: ["≤ 0", "0.5", "1"], format: (v) => v.toFixed(2), position: (v) => v },
    swatches: [{ outline: "#fff", text: "best matches" }],
    legend: "How alike each patch's final token is to the chosen patch's. Click a match to go there.",
  };
}

// Eyes cannot tell dozens of colours apart, so only a few groups get one, and no colour is used twice.
function merged(state) {
  const groups = views.map(mergedGroups), own = groups[views.indexOf(state.view)];
  const layers = groups.map((found) => ({
    fills: found.map((patches, rank) => ({ patches, colour: (found === own && GROUP_COLOURS[rank]) || SMALL_GROUP })),
    outlines: [
      ...found.map((patches) => ({ patches, colour: GROUP_EDGE, width: 1 })),
      ...found.filter((all) => found === own && all.includes(state.patch)).map((patches) => ({ patches, colour: "#fff" })),
    ],
    labels: state.zoom ? found.flatMap((patches, rank) => patches.map((patch) => [patch, rank + 1])) : [],
  }));
  const all = views.reduce((sum, view) => sum + view.count, 0);
  const kept = views.reduce((sum, view) => sum + new Set(view.groups).size, 0);
  const size = own.find((patches) => patches.includes(state.patch))?.length;
  return {
    layers,
    swatches: [
      { outline: "#fff", text: "its group" },
      ...own.slice(0, GROUP_COLOURS.length).map(({ length }, rank) => ({ fill: GROUP_COLOURS[rank], text: `${length} patches` })),
      { fill: SMALL_GROUP, outline: GROUP_EDGE, text: "other groups" },
    ],
    legend:
      `Fast mode ends with ${kept} of ${all} tokens; clear patches keep their own. ` +
      (size ? `The chosen patch is one of ${size} that share a token. ` : "The chosen patch is not merged. ") +
      "This camera's largest groups each have a colour, and the others are dark. Zoom in to see every group numbered.",
  };
}

function cell(state) {
  const reads = views.map((view) => view.reads[state.cell]);
  return {
    layers: reads.map((patches) => ({ fills: [{ patches, colour: CELL }], outlines: [{ patches, colour: "#fff" }] })),
    swatches: [{ fill: CELL, text: "read by the chosen cell" }],
    legend:
      `A pillar of points above the chosen cell lands on these ${reads.flat().length} patches. A trained model ` +
      "adds offsets around them. Choose a cell on the ground from above.",
  };
}

// Those with `byBlock` follow the block and head controls.
const MODES = [
  { name: "Image", show: () => ({ layers: views.map(() => ({})), legend: "The image, with nothing drawn over it.", plain: true }) },
  { name: "Similar patches", show: similar },
  {
    name: "Attention",
    byBlock: true,
    show: (state) =>
      weights(
        inChosenView(state, (view) => attentionOf(view, model.prefix + state.patch, state.block, state.heads)),
        "The share of the chosen patch's attention that each patch gets. Attention stays within one camera.",
      ),
  },
  {
    name: "Rollout",
    show: (state) =>
      weights(
        inChosenView(state, (view) => rolloutOf(view, model.prefix + state.patch)),
        `How much each patch feeds the chosen one: ${ROLLOUT} In a deep model it changes little from patch to patch.`,
      ),
  },
  model.cls && {
    name: "CLS attention",
    byBlock: true,
    show: (state) =>
      weights(
        inEveryView((view) => attentionOf(view, 0, state.block, state.heads)),
        "Where CLS, the token that sums up a whole image, looks.",
      ),
  },
  model.cls && {
    name: "CLS rollout",
    show: () => weights(inEveryView((view) => rolloutOf(view, 0)), `How much each patch feeds CLS: ${ROLLOUT}`),
  },
  views[0].groups && { name: "Merged by fast mode", show: merged },
  bev && { name: "BEV cell", show: cell },
].filter(Boolean);
