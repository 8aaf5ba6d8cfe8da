// The page's controls, text and layout.
const $ = (id) => document.getElementById(id);
const clamp = (value, count) => Math.min(Math.max(Math.floor(value), 0), count - 1);
const modeNamed = (name) => MODES.find((mode) => mode.name === name);
const GAP = 4; // pixels between views
const PLOTS = {
  attention_distance: [
    "How far each head looks",
    "Each dot is one head of one block: the mean distance from a patch to the patches that it attends to, in the image " +
      "that the page opens on. Low dots are local heads, like a small convolution. High ones gather from the whole image.",
  ],
  positions: [
    "What the position embeddings encode",
    "Each tile stands for one patch position, and shows the cosine of its embedding with those of all positions. Red is " +
      "alike. Left is the table as stored; right is the table resized for this image. The same pattern on both sides " +
      "means that resizing kept the geometry.",
  ],
  filters: [
    "What the first layer responds to",
    "The first layer turns pixels into numbers with learned filters. These are the patterns along which those filters " +
      "vary most, strongest first. Each tile is a small picture, such as an edge, stripes or a fine texture, to which the layer is sensitive.",
  ],
};

// A zoom of 0 shows every camera. From 1 on, the chosen camera is alone, and 1 fits it to the window.
const state = {
  mode: modeNamed("Similar patches"),
  view: views[Math.min(1, views.length - 1)],
  patch: 0,
  cell: 0,
  pointer: undefined, // the last mouse event over a view, while it is there
  get box() { return $("box").selectedIndex; },
  get zoom() { return Number($("zoom").value); },
  get block() { return Number($("block").value); },
  get heads() { return $("head").value === "mean" ? range(model.heads) : [Number($("head").value)]; },
  get whatIf() { return Number($("patch").value); },
};
let shown; // what the mode last returned

function add(parent, tag, properties, style) {
  const element = parent.appendChild(Object.assign(document.createElement(tag), properties));
  Object.assign(element.style, style);
  return element;
}

function emptied(id) {
  $(id).replaceChildren();
  return $(id);
}

function showViews() {
  const box = $("views"), { zoom } = state, columns = zoom ? 1 : Math.min(views.length, views.length > 9 ? 4 : 3);
  const width = box.offsetWidth, height = Math.max(innerHeight - box.offsetTop - 195, 240);
  box.classList.toggle("zoomed", zoom > 1);
  box.style.maxHeight = zoom > 1 ? `${height}px` : "";
  const grids = [
    $("lines").checked && !shown.plain && { step: 1, colour: "#ffffff22" },
    state.whatIf && !shown.plain && { step: state.whatIf / model.patch, colour: `${WHAT_IF}99` },
  ].filter(Boolean);
  views.forEach((view, index) => {
    const layer = shown.layers[index], isChosen = view === state.view;
    view.canvas.parentElement.hidden = zoom > 0 && !isChosen;
    if (zoom && !isChosen) return;
    view.canvas.nextSibling.textContent = view.name + (layer.note ? `: ${layer.note}` : "");
    const rowHeight = zoom ? height : Math.max(height / Math.ceil(views.length / columns) - GAP, 120);
    const fitted = Math.min(((width + GAP - 1) / columns - GAP) / view.grid[1], rowHeight / view.grid[0]);
    const marker = isChosen ? [{ patches: [state.patch], colour: CHOSEN, width: 3 }] : [];
    const marked = { ...layer, outlines: [...(layer.outlines ?? []), ...marker] };
    drawView(view, fitted * (zoom || 1), marked, shown.scale, grids);
  });
}

// Scrolls a zoomed view so that the chosen patch is in the middle, unless it can be seen and `always` is off.
function follow(always) {
  const box = $("views"), side = state.view.canvas.clientWidth / state.view.grid[1];
  const [y, x] = rowAndColumn(state.view, state.patch).map((n) => (n + 0.5) * side);
  const [right, down] = [x - box.scrollLeft, y - box.scrollTop];
  if (always || right < 0 || down < 0 || right > box.clientWidth || down > box.clientHeight) {
    box.scrollTo(x - box.clientWidth / 2, y - box.clientHeight / 2);
  }
}

function showKey() {
  const key = emptied("key"), { scale, swatches = [] } = shown;
  if (scale) {
    add(key, "span", { textContent: scale.name });
    const background = `linear-gradient(to right, ${RAMP.map((rgb) => `rgb(${rgb})`)})`;
    const ramp = add(key, "div", { className: "ramp" }, { background });
    scale.ticks.forEach((textContent) => add(ramp, "span", { textContent }));
  }
  const whatIf = state.whatIf && !shown.plain ? [{ outline: WHAT_IF, text: "what-if grid" }] : [];
  for (const { fill, outline, text } of [{ outline: CHOSEN, text: "chosen patch" }, ...swatches, ...whatIf]) {
    const entry = add(key, "span", { textContent: text });
    entry.prepend(add(entry, "i", { className: "swatch" }, { background: fill, borderColor: outline }));
  }
}

function showMatches() {
  emptied("matches");
  shown.layers.forEach(({ matches, values }, index) => {
    if (!matches) return;
    const view = views[index], list = add($("matches"), "div");
    add(list, "h2", { textContent: view.name });
    matches.forEach((patch, rank) => {
      const [row, column] = rowAndColumn(view, patch);
      const textContent = `${rank + 1}: ${values[patch].toFixed(2)} at ${row}, ${column}`;
      add(list, "button", { textContent, title: "Cosine, at row and column", onclick: () => choose(view, row, column) });
    });
  });
}

function showNumbers() {
  const own = arithmetic(state.view, state.patch, model.patch);
  const other = state.whatIf ? arithmetic(state.view, state.patch, state.whatIf) : undefined;
  for (const [id, title] of [["facts", "The chosen patch"], ["shapes", "Shapes and cost of one image"]]) {
    add(add(emptied(id), "tr"), "th", { colSpan: 3, textContent: title });
    for (const [name, value] of Object.entries(own[id])) {
      const row = add($(id), "tr");
      add(row, "th", { scope: "row", textContent: name });
      for (const textContent of [value, other?.[id][name] ?? ""]) add(row, "td", { textContent });
    }
  }
}

function showGround() {
  const readers = range(bev.side ** 2).filter((cell) => bev.reads[views.indexOf(state.view)][cell].includes(state.patch));
  const active = state.mode.name === "BEV cell", metres = (steps) => (((steps + 0.5) * 2) / bev.side - 1) * bev.reach;
  drawGround($("bev"), readers, active ? state.cell : undefined, state.mode.name === "Read by a box" ? state.box : undefined);
  const where = `Orange: the chosen cell, at x ${metres(state.cell % bev.side)} m, y ${metres(Math.floor(state.cell / bev.side))} m.`;
  const blue = readers.length
    ? `Blue: the ${counted(readers.length, "cell that reads", "cells that read")} the chosen patch. `
    : "No cell reads the chosen patch: its line of sight misses the few points above each cell. ";
  $("bev-note").textContent = blue + (active ? where : "Click a cell to see what it reads.") + (bev.boxes ? " White: the model's boxes." : "");
}

// Of the patch under the pointer, or else of the chosen one.
function showReadout() {
  const pointed = views.find((view) => view.canvas === state.pointer?.target && !view.canvas.parentElement.hidden);
  const view = pointed ?? state.view, [row, column] = pointed ? pointedAt(state.pointer, view.grid) : rowAndColumn(view, state.patch);
  const value = shown.layers[views.indexOf(view)].values?.[row * view.grid[1] + column];
  $("pointed").textContent =
    `${pointed ? "Row" : "Chosen: row"} ${row}, column ${column}` + (value === undefined ? "" : `: ${shown.scale.format(value)}`);
}

// The arrow keys belong to a menu or a slider that has the focus, and otherwise to the cell or the patch.
function arrowTarget() {
  const focused = document.activeElement;
  return focused.matches("select, [type=range], #bev") ? focused : $("views");
}

function showArrowTarget() {
  const target = arrowTarget(), names = { views: "move the chosen patch", bev: "move the chosen cell" };
  for (const id of Object.keys(names)) $(id).classList.toggle("steered", target === $(id));
  const action = names[target.id] ?? `change “${target.labels[0].firstChild.textContent.trim()}”`;
  $("arrows").textContent = `Arrow keys ${action}. ${target === $("views") ? "+ and - zoom." : "Click an image to move the patch."}`;
}

function show() {
  shown = state.mode.show(state);
  $("legend").textContent = shown.legend;
  $("camera").selectedIndex = views.indexOf(state.view);
  $("block-shown").value = state.block;
  $("block").disabled = $("head").disabled = !state.mode.byBlock;
  $("box-control").hidden = state.mode.name !== "Read by a box";
  for (const id of ["block", "head"]) $(id).parentElement.hidden = !$("box-control").hidden;
  $("lines").disabled = Boolean(shown.plain);
  for (const button of $("modes").children) button.ariaPressed = String(button.textContent === state.mode.name);
  showViews();
  showKey();
  showMatches();
  showNumbers();
  showReadout();
  showArrowTarget();
  if (bev) showGround();
}

function choose(view, row, column) {
  Object.assign(state, { view, patch: clamp(row, view.grid[0]) * view.grid[1] + clamp(column, view.grid[1]) });
  show();
  follow(false);
}

// A zoomed view goes to the camera that shows the most of what was chosen, and to the patch that `patchOf` gives.
function reveal(amounts, patchOf) {
  const best = amounts.indexOf(Math.max(...amounts));
  if (!state.zoom || !amounts[best]) return show();
  choose(views[best], ...rowAndColumn(views[best], patchOf(best)));
}

function chooseCell(x, y) {
  Object.assign(state, { mode: modeNamed("BEV cell"), cell: clamp(y, bev.side) * bev.side + clamp(x, bev.side) });
  const reads = cellReads(state.cell);
  reveal(reads.map((patches) => patches.length), (camera) => reads[camera].at(-1));
}

function chooseBox() {
  const { shares = [[]] } = bev.boxes[state.box] ?? {};
  reveal(shares.map(sum), (camera) => shares[camera].indexOf(Math.max(...shares[camera])));
}

// The row and column under the pointer, on a canvas that shows a grid of this shape.
function pointedAt(event, [rows, columns]) {
  const { top, left, height, width } = event.target.getBoundingClientRect();
  return [clamp(((event.clientY - top) / height) * rows, rows), clamp(((event.clientX - left) / width) * columns, columns)];
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const zoomBy = { "+": 1, "=": 1, "-": -1 }[event.key];
  const [down, right] = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key] ?? [];
  if (zoomBy) {
    $("zoom").selectedIndex = clamp($("zoom").selectedIndex + zoomBy, $("zoom").length);
    $("zoom").oninput();
  } else if (down === undefined || arrowTarget().matches("select, input") || $("views").getBoundingClientRect().bottom < 0) {
    return; // a menu, a slider or the plots further down have their own use for the keys
  } else if (arrowTarget() === $("bev")) {
    chooseCell((state.cell % bev.side) - down, Math.floor(state.cell / bev.side) - right);
  } else {
    const [row, column] = rowAndColumn(state.view, state.patch);
    choose(state.view, row + down, column + right);
  }
  event.preventDefault();
}

async function loadPicture(owner) {
  owner.picture = Object.assign(new Image(), { src: owner.picture });
  await owner.picture.decode();
}

function addView(view, index) {
  const figure = add($("views"), "figure");
  view.canvas = add(figure, "canvas", { role: "img", ariaLabel: view.name });
  add(figure, "figcaption", { textContent: view.name });
  add($("camera"), "option", { textContent: view.name });
  view.canvas.onclick = (event) => choose(view, ...pointedAt(event, view.grid));
  view.canvas.onmousemove = view.canvas.onmouseleave = (event) => {
    state.pointer = event.type === "mousemove" ? event : undefined;
    showReadout();
  };
}

function addControls() {
  for (const mode of MODES) {
    add($("modes"), "button", { textContent: mode.name }).onclick = () => {
      state.mode = mode;
      if (mode.name === "Read by a box") return chooseBox();
      if (mode.name !== "BEV cell") return show();
      $("bev").focus({ preventScroll: true });
      chooseCell(state.cell % bev.side, state.cell / bev.side);
    };
  }
  const options = (id, entries) => entries.forEach(([value, textContent]) => add($(id), "option", { value, textContent }));
  const fitted = views.length > 1 ? [[0, "All cameras"], [1, "This camera"]] : [[1, "Fit"]];
  options("zoom", [...fitted, [2, "2 x"], [4, "4 x"]]);
  options("head", ["mean", ...range(model.heads)].map((head) => [head, head]));
  options("patch", [[0, "choose"], ...[8, 14, 16, 32].filter((n) => n !== model.patch).map((n) => [n, `${n} x ${n}`])]);
  const place = ([x, y]) => `x ${x.toFixed(0)} m, y ${y.toFixed(0)} m`;
  options("box", (bev?.boxes ?? []).map(({ label, score, box }, i) => [i, `${label} ${score.toFixed(2)} at ${place(box)}`]));
  $("box").oninput = chooseBox;
  Object.assign($("block"), { max: model.depth - 1, value: model.depth - 1 });
  for (const id of ["block", "head", "patch", "lines"]) $(id).oninput = show;
  $("zoom").oninput = () => {
    show();
    follow(true);
  };
  $("camera").oninput = () => choose(views[$("camera").selectedIndex], ...rowAndColumn(state.view, state.patch));
  $("camera-control").hidden = views.length === 1;
  addEventListener("keydown", onKey);
  for (const name of ["focusin", "focusout"]) addEventListener(name, showArrowTarget);
  addEventListener("resize", showViews);
}

function glossary() {
  const side = model.patch;
  return [
    ["Flattened", `A patch is 3 colours x ${side} x ${side} pixels, which is ${3 * side * side} numbers.`],
    ["Embedded", `The first layer turns each patch into a token of ${model.width} numbers.`],
    ["Sequence", PREFIX ? `The patches' tokens, after ${PREFIX}.` : "The patches' tokens, row by row."],
    model.cls && ["CLS", "One more token, which has no patch, and learns to sum up the image."],
    ["Registers", `Spare tokens with no patch, in which some ViTs keep notes on the whole image. This one has ${REGISTERS || "none"}.`],
    ["Fast mode", 'speed="fast" merges alike patches, such as sky, so that later blocks have fewer tokens. Every other view shows the exact model.'],
    bev && ["BEV", "Bird's-eye view: a grid of cells on the ground. The car is in the middle, x points ahead and y to the left, in metres."],
  ].filter(Boolean);
}

function addText() {
  $("source").textContent = `${data.source} · ${model.name}`;
  $("own-patch").textContent = `${model.patch} x ${model.patch}`;
  $("notice").textContent = data.notice;
  for (const [word, meaning] of glossary()) {
    add($("glossary"), "dt", { textContent: word });
    add($("glossary"), "dd", { textContent: meaning });
  }
  $("numbers-note").textContent =
    (model.windows ? "The cost is without this model's windows. " : "") +
    "“What if” is only arithmetic; the maps stay this model's.";
  for (const [name, src] of Object.entries(data.plots)) {
    const figure = add($("plots"), "figure"), [title, explanation] = PLOTS[name];
    add(add(figure, "a", { href: src, download: `${name}.png`, title: "Save as PNG" }), "img", { src, alt: title });
    const caption = add(figure, "figcaption");
    add(caption, "h2", { textContent: title });
    add(caption, "p", { textContent: explanation });
  }
}

async function start() {
  await Promise.all([...views.map(unpack), ...[...views, bev].filter(Boolean).map(loadPicture)]);
  views.forEach(addView);
  addControls();
  addText();
  if (bev) {
    $("bev-panel").hidden = false;
    state.cell = (bev.side / 2) * bev.side + Math.floor(0.7 * bev.side);
    $("bev").onclick = (event) => chooseCell(...pointedAt(event, [bev.side, bev.side]).map((n) => bev.side - 1 - n));
  }
  choose(state.view, 0.6 * state.view.grid[0], 0.5 * state.view.grid[1]);
  document.body.dataset.ready = "yes";
}

start();
