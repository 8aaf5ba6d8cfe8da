// What each mode shows. Given the page's choices, it returns a `legend` and a layer for each view.
// A layer may have a value for each patch, `fills` and `outlines` of patches, `labels` on them, and a `note` for its caption.
// The mode's `scale` turns values into colours; its `swatches` explain the fills and outlines.
const MATCHES = 3; // listed for each camera
const GAMMA = 0.7; // brightens small weights
const CHOSEN = "#2ee6ff", CELL = "#ffb020", SMALL_GROUP = "#20242c", GROUP_EDGE = "#9aa0aa";
const GROUP_COLOURS = ["#ff3b30", "#2f7bff", "#ffe600", "#20c040", "#c44dff", "#ff8c00", "#ff9ec7", "#00a8a0"];

const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

const REGISTERS = model.prefix - model.cls;
const PREFIX = [model.cls && "CLS", REGISTERS && counted(REGISTERS, "register", "registers")].filter(Boolean).join(" and ");

// The few largest weights would leave the rest dark, so they share the top colour. That colour needs at least
// an even share of all the weight, so the map is dark where nearly all of it is on CLS and the registers.
function weightScale(layers) {
  const ranked = Float64Array.from(layers.flatMap((layer) => layer.values ?? [])).sort(), low = ranked[0];
  const even = 1 / Math.max(...layers.map((layer) => layer.values?.length ?? 0));
  const span = Math.max(Math.max(ranked[Math.floor(0.98 * ranked.length)], even) - low, 0.05 * (ranked.at(-1) - low), 1e-12);
  return {
    name: "Weight",
    ticks: [percent(low), percent(low + span * 0.5 ** (1 / GAMMA)), `≥ ${percent(low + span)}`],
    format: (value) => `about ${percent(value)}`,
    position: (value) => ((value - low) / span) ** GAMMA,
  };
}

function weights(state, layers, legend) {
  if (!PREFIX) return { layers, legend, scale: weightScale(layers) };
  const elsewhere = ({ total }) => `${(100 * (1 - total)).toFixed(1)}%`, own = layers[views.indexOf(state.view)];
  return {
    layers: layers.map((layer) => (layer.values ? { ...layer, note: `${elsewhere(layer)} on ${PREFIX}` } : layer)),
    scale: weightScale(layers),
    legend: `${elsewhere(own)} of the weight is on ${PREFIX}, and the map shows the other ${percent(own.total)}. ${legend}`,
  };
}

const inChosenView = (state, read) => views.map((view) => (view === state.view ? read(view) : {}));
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
  const all = sum(views.map((view) => view.count));
  const kept = sum(views.map((view) => new Set(view.groups).size));
  const size = own.find((patches) => patches.includes(state.patch))?.length;
  return {
    layers,
    swatches: [
      { outline: "#fff", text: "its group" },
      ...own.slice(0, GROUP_COLOURS.length).map(({ length }, rank) => ({ fill: GROUP_COLOURS[rank], text: `${length} patches` })),
      { fill: SMALL_GROUP, outline: GROUP_EDGE, text: "other groups" },
    ],
    legend:
      `Fast mode saves time by merging patches that are alike. It ends with ${kept} of ${all} tokens; clear patches keep their own. ` +
      (size ? `The chosen patch is one of ${size} that share a token. ` : "The chosen patch is not merged. ") +
      "This camera's largest groups each have a colour, and the others are dark. Zoom in to see every group numbered.",
  };
}

const cellReads = (cell) => bev.reads.map((ofCamera) => ofCamera[cell]);

// Says so if a zoomed view hides some of the cameras that `amounts` has something for.
const hiddenByZoom = (state, amounts) =>
  state.zoom && amounts.some((amount, index) => amount && views[index] !== state.view) ? " Zoom out, or choose a camera, to see the others." : "";

function cell(state) {
  const reads = cellReads(state.cell), counts = reads.map((patches) => patches.length);
  const places = counts.flatMap((count, index) => (count ? [`${counted(count, "patch", "patches")} of ${views[index].name}`] : []));
  return {
    layers: reads.map((patches) => ({ fills: [{ patches, colour: CELL }], outlines: [{ patches, colour: "#fff" }] })),
    swatches: [{ fill: CELL, text: "read by the chosen cell" }],
    legend: places.length
      ? `A pillar of points above the chosen cell lands on ${places.join(" and ")}.${hiddenByZoom(state, counts)} ` +
        "Cross-attention reads around these. Choose a cell on the ground from above."
      : "No camera sees the chosen cell. Choose another on the ground from above.",
  };
}

function box(state) {
  const found = bev.boxes[state.box];
  if (!found) return { layers: views.map(() => ({})), legend: "The BEV model found no object in this frame." };
  const totals = found.shares.map(sum), peak = Math.max(...found.shares.flat(), 1e-9);
  return {
    layers: found.shares.map((values, index) => ({ values, note: `${(100 * totals[index]).toFixed(0)}%` })),
    scale: { name: "Share", ticks: ["0", percent(peak / 4), percent(peak)], format: percent, position: (v) => Math.sqrt(v / peak) },
    legend:
      `What the BEV model's ${found.label} rests on: each patch's share of the gradient of its score, taken at the camera tokens.` +
      hiddenByZoom(state, totals.map((total) => total >= 0.005)),
  };
}

// Those with `byBlock` follow the block and head controls.
const MODES = [
  { name: "Image", show: () => ({ layers: views.map(() => ({})), legend: "The image, with only the chosen patch marked.", plain: true }) },
  { name: "Similar patches", show: similar },
  {
    name: "Attention",
    byBlock: true,
    show: (state) =>
      weights(
        state,
        inChosenView(state, (view) => attentionOf(view, model.prefix + state.patch, state.block, state.heads)),
        "The share of the chosen patch's attention that each patch gets. Attention stays within one camera.",
      ),
  },
  {
    name: "Rollout",
    show: (state) =>
      weights(
        state,
        inChosenView(state, (view) => rolloutOf(view, model.prefix + state.patch)),
        `How much each patch feeds the chosen one: ${ROLLOUT} In a deep model it changes little from patch to patch.`,
      ),
  },
  model.cls && {
    name: "CLS attention",
    byBlock: true,
    show: (state) =>
      weights(
        state,
        views.map((view) => attentionOf(view, 0, state.block, state.heads)),
        "Where CLS, the token that sums up a whole image, looks.",
      ),
  },
  model.cls && {
    name: "CLS rollout",
    show: (state) => weights(state, views.map((view) => rolloutOf(view, 0)), `How much each patch feeds CLS: ${ROLLOUT}`),
  },
  views[0].groups && { name: "Merged by fast mode", show: merged },
  bev && { name: "BEV cell", show: cell },
  bev?.boxes && { name: "Read by a box", show: box },
].filter(Boolean);
