"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { views, model, bev } = data;
const MODES = {
  attention: "Attention",
  similar: "Similar patches",
  ...(model.cls && { cls: "CLS attention" }),
  rollout: "Rollout",
  ...(views[0].groups && { merged: "Merged by fast mode" }),
  ...(bev && { cell: "BEV cell" }),
};
// The chosen point is in the pixels of the model's input, so it survives a change of patch size.
const state = { mode: "similar", view: 0, x: 0, y: 0, cell: 0 };

const range = (count) => [...Array(count).keys()];
const size = () => Number($("patch").value);
const indexAt = (view, x, y) => Math.floor(y / model.patch) * view.grid[1] + Math.floor(x / model.patch);
const chosen = () => indexAt(views[state.view], state.x, state.y);

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

// Stored weights are square roots of their share of the row's largest.
function attentionOf(view, slot) {
  const length = model.prefix + view.count, total = new Float32Array(view.count);
  const heads = $("head").value === "mean" ? range(model.heads) : [Number($("head").value)];
  for (const head of heads) {
    const row = ((Number($("block").value) * model.heads + head) * length + slot) * view.count;
    const weights = total.map((_, key) => view.attention[row + key] ** 2);
    const sum = weights.reduce((a, b) => a + b, 1e-12);
    weights.forEach((weight, key) => (total[key] += weight / sum));
  }
  return total;
}

function cosines(view) {
  const token = (own, index) => own.tokens.subarray(index * model.width, (index + 1) * model.width);
  const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
  const query = token(views[state.view], chosen());
  return range(view.count).map((index) => {
    const key = token(view, index);
    return dot(query, key) / Math.sqrt(dot(query, query) * dot(key, key));
  });
}

// For each view: `heat` in 0..1 or `colours` for each patch, and the `marks` to outline.
function overlays() {
  const scaled = (values) => {
    const ranked = Float32Array.from(values).sort(), low = ranked[0];
    const top = Math.max(ranked[Math.floor(0.98 * ranked.length)], low + 0.2 * (ranked.at(-1) - low)); // outliers saturate
    return { heat: Array.from(values, (value) => Math.min((value - low) / (top - low + 1e-12), 1) ** 0.7) };
  };
  const rolled = (view, slot) => Array.from(view.rollout.subarray(slot * view.count, (slot + 1) * view.count), (v) => v ** 2);
  const own = (make) => views.map((view, index) => (index === state.view ? scaled(make(view)) : {}));
  const slot = model.prefix + chosen();
  if (state.mode === "attention") {
    return [own((view) => attentionOf(view, slot)), "Where this patch looks, within its own camera. Bright is more."];
  }
  if (state.mode === "cls") {
    return [views.map((view) => scaled(attentionOf(view, 0))), "Where each camera's CLS token looks. Bright is more."];
  }
  if (state.mode === "rollout") {
    if (!model.cls) return [own((view) => rolled(view, slot)), "Attention multiplied through all blocks, from this patch."];
    return [views.map((view) => scaled(rolled(view, 0))), "Attention multiplied through all blocks, from CLS."];
  }
  if (state.mode === "similar") {
    const all = views.map(cosines), ranked = all.flat().sort((a, b) => b - a);
    const cut = ranked[Math.min(12, ranked.length - 1)];
    const marked = all.map((values) => ({
      heat: values.map((value) => Math.max(value, 0) ** 1.5),
      marks: range(values.length).filter((index) => values[index] >= cut),
    }));
    return [marked, `Cosine of every token with this one. The outlined ones are the closest, at ${cut.toFixed(2)} or more.`];
  }
  if (state.mode === "merged") {
    const coloured = views.map(({ groups }, index) => {
      const members = (group) => range(groups.length).filter((patch) => groups[patch] === group);
      return {
        colours: groups.map((group) => members(group).length > 1 && `hsl(${group * 137.5} 85% 55% / .6)`),
        marks: index === state.view ? members(groups[chosen()]) : [],
      };
    });
    const kept = views.reduce((sum, view) => sum + new Set(view.groups).size, 0);
    const all = views.reduce((sum, view) => sum + view.count, 0);
    return [coloured, `Fast mode ends with ${kept} of ${all} tokens. Patches of one colour were merged; clear ones were kept.`];
  }
  const read = views.map((view) => ({ marks: view.reads[state.cell] }));
  const count = read.reduce((sum, { marks }) => sum + marks.length, 0);
  return [read, `The cell's pillar of points lands on these ${count} patches. A trained model adds offsets around them.`];
}

function drawView(view, index, { heat, colours, marks = [] }) {
  const pen = view.canvas.getContext("2d"), { width, height } = view.canvas, [rows, columns] = view.grid;
  const scale = width / (columns * model.patch), side = scale * model.patch, step = scale * size();
  const square = (patch) => [(patch % columns) * side, Math.floor(patch / columns) * side, side, side];
  pen.drawImage(view.picture, 0, 0, width, height);
  if (heat) {
    const small = new OffscreenCanvas(columns, rows);
    const pixels = heat.flatMap((h) => [500 * h, 330 * h - 110, 40 + 20 * h, 190 - 190 * h * (1 - h) - 30 * h]);
    small.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), columns), 0, 0);
    pen.drawImage(small, 0, 0, width, height);
  }
  colours?.forEach((colour, patch) => {
    pen.fillStyle = colour || "#0000";
    pen.fillRect(...square(patch));
  });
  pen.fillStyle = $("lines").checked ? "#ffffff26" : "#0000";
  for (let x = step; x < width; x += step) pen.fillRect(x, 0, 1, height);
  for (let y = step; y < height; y += step) pen.fillRect(0, y, width, 1);
  Object.assign(pen, { lineWidth: 2, strokeStyle: "#fff" });
  marks.forEach((patch) => pen.strokeRect(...square(patch)));
  if (index === state.view) {
    Object.assign(pen, { lineWidth: 4, strokeStyle: "#2ee6ff" });
    pen.strokeRect(Math.floor(state.x / size()) * step, Math.floor(state.y / size()) * step, step, step);
  }
}

// Cells are numbered along x, then y. On the canvas, x is up and y is left.
function drawGround() {
  const pen = $("bev").getContext("2d"), side = 512 / bev.side;
  const square = (cell) => [512 - side * (Math.floor(cell / bev.side) + 1), 512 - side * ((cell % bev.side) + 1), side, side];
  const readers = range(bev.side ** 2).filter((cell) => views[state.view].reads[cell].includes(chosen()));
  pen.drawImage(bev.picture, 0, 0, 512, 512);
  pen.fillStyle = "#2ee6ffcc";
  readers.forEach((cell) => pen.fillRect(...square(cell)));
  Object.assign(pen, { lineWidth: 4, strokeStyle: "#ffb020" });
  if (state.mode === "cell") pen.strokeRect(...square(state.cell));
  const metres = (steps) => ((steps + 0.5) * 2 / bev.side - 1) * bev.reach;
  const where = `Chosen: x ${metres(state.cell % bev.side)} m, y ${metres(Math.floor(state.cell / bev.side))} m.`;
  $("bev-note").textContent = `${readers.length} cells read this patch. ${state.mode === "cell" ? where : "Click a cell to see what it reads."}`;
}

function list(id, entries) {
  $(id).replaceChildren();
  for (const [name, value] of Object.entries(entries)) {
    add($(id), "dt", { textContent: name });
    add($(id), "dd", { textContent: value });
  }
}

function describe() {
  const view = views[state.view], side = size(), [height, width] = view.grid.map((n) => n * model.patch);
  const [rows, columns] = [height, width].map((n) => Math.ceil(n / side)), count = rows * columns;
  const row = Math.floor(state.y / side), column = Math.floor(state.x / side), length = model.prefix + count;
  list("facts", {
    Camera: view.name,
    "Row, column": `${row}, ${column}`,
    Index: row * columns + column,
    Flattened: `${side} x ${side} x 3 = ${3 * side * side}`,
    "Sequence slot": model.prefix + row * columns + column,
    "Before the patches": `${Number(model.cls)} CLS, ${model.prefix - model.cls} registers`,
  });
  list("shapes", {
    Image: `3 x ${height} x ${width}`,
    Tokens: `${rows} x ${columns} = ${count}`,
    Patches: `${count} x ${3 * side * side}`,
    Embedded: `${count} x ${model.width}`,
    Sequence: `${length} x ${model.width}`,
    Attention: `${model.heads} x ${length} x ${length}`,
    "Attention cost": `${(4e-9 * length ** 2 * model.width * model.depth).toFixed(2)} GFLOP`,
  });
}

function draw() {
  const [layers, legend] = overlays();
  views.forEach((view, index) => drawView(view, index, layers[index]));
  if (bev) drawGround();
  describe();
  $("legend").textContent = legend + (size() === model.patch ? "" : ` The weights use ${model.patch}-pixel patches, so the maps do too.`);
  $("block-shown").value = $("block").value;
  $("block").disabled = $("head").disabled = !["attention", "cls"].includes(state.mode);
  for (const button of $("modes").children) button.ariaPressed = String(button.value === state.mode);
}

function choose(index, x, y) {
  const [height, width] = views[index].grid.map((n) => n * model.patch);
  Object.assign(state, { view: index, x: Math.min(Math.max(x, 0), width - 1), y: Math.min(Math.max(y, 0), height - 1) });
  draw();
}

function chooseCell(right, down) {
  const steps = (share) => Math.min(Math.max(Math.floor((1 - share) * bev.side), 0), bev.side - 1);
  Object.assign(state, { mode: "cell", cell: steps(right) * bev.side + steps(down) });
  draw();
}

function listen(canvas, click, move) {
  canvas.onclick = (event) => click(event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight);
  canvas.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    move(...step);
  };
}

async function load(owner) {
  owner.picture = Object.assign(new Image(), { src: owner.picture });
  await owner.picture.decode();
}

async function start() {
  $("source").textContent = `${data.source} · ${model.name}`;
  $("views").style.setProperty("--columns", Math.min(views.length, views.length > 9 ? 4 : 3));
  for (const [index, view] of views.entries()) {
    await load(view);
    view.count = view.grid[0] * view.grid[1];
    view.tokens = new Int8Array(await unpack(view.tokens));
    for (const name of ["attention", "rollout"]) view[name] = new Uint8Array(await unpack(view[name]));
    const figure = add($("views"), "figure"), [height, width] = view.grid.map((n) => n * model.patch);
    view.canvas = add(figure, "canvas", { width: view.picture.width, height: view.picture.height, tabIndex: 0, ariaLabel: view.name });
    add(figure, "figcaption", { textContent: view.name });
    view.canvas.onfocus = () => choose(index, state.x, state.y);
    listen(view.canvas, (x, y) => choose(index, x * width, y * height), (x, y) => choose(index, state.x + x * size(), state.y + y * size()));
  }
  if (bev) {
    await load(bev);
    $("bev-panel").hidden = false;
    state.cell = (bev.side / 2) * bev.side + Math.floor(0.7 * bev.side);
    const moved = (steps, by) => 1 - (steps + 0.5 - by) / bev.side;
    listen($("bev"), chooseCell, (x, y) => chooseCell(moved(Math.floor(state.cell / bev.side), x), moved(state.cell % bev.side, y)));
  }
  for (const [value, textContent] of Object.entries(MODES)) {
    add($("modes"), "button", { value, textContent }).onclick = () => {
      state.mode = value;
      draw();
    };
  }
  for (const head of ["mean", ...range(model.heads)]) add($("head"), "option", { textContent: head });
  for (const side of [...new Set([8, 14, 16, 32, model.patch])].sort((a, b) => a - b)) {
    add($("patch"), "option", { textContent: side, selected: side === model.patch });
  }
  Object.assign($("block"), { max: model.depth - 1, value: model.depth - 1 });
  for (const id of ["block", "head", "patch", "lines"]) $(id).oninput = draw;
  for (const [name, src] of Object.entries(data.plots)) {
    add(add($("plots"), "a", { href: src, download: `${name}.png`, title: "Save as PNG" }), "img", { src, alt: name });
  }
  const first = Math.min(1, views.length - 1);
  choose(first, 0.5 * views[first].grid[1] * model.patch, 0.6 * views[first].grid[0] * model.patch);
  document.body.dataset.ready = "yes";
}

start();
