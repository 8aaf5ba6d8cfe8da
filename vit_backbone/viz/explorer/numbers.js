// The model's numbers, read from what content.py stored. A view is one camera.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { views, model, bev } = data;

const range = (count) => [...Array(count).keys()];
const counted = (count, one, many) => `${count} ${count === 1 ? one : many}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const rowAndColumn = (view, patch) => [Math.floor(patch / view.grid[1]), patch % view.grid[1]];

async function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

async function unpack(view) {
  view.count = view.grid[0] * view.grid[1];
  view.tokens = new Int8Array(await inflate(view.tokens));
  for (const stored of [view.attention, view.rollout]) {
    stored.steps = new Uint8Array(await inflate(stored.steps));
    stored.peaks = new Int16Array(await inflate(stored.peaks));
    stored.totals = new Int16Array(await inflate(stored.totals));
  }
}

// One query's `values` on the patches, and their exact `total`. The rest of its weight is on CLS and the registers.
// The square root of each value is a step of the root of the row's peak.
function weightsOf(view, { steps, levels, peaks, totals }, row) {
  const step = peaks[row] / 32767 / levels;
  const values = Array.from(steps.subarray(row * view.count, (row + 1) * view.count), (count) => (count * step) ** 2);
  return { values, total: (totals[row] / 32767) ** 2 };
}

function attentionOf(view, slot, block, heads) {
  const row = (head) => (block * model.heads + head) * (model.prefix + view.count) + slot;
  const rows = heads.map((head) => weightsOf(view, view.attention, row(head)));
  const mean = (read) => sum(rows.map(read)) / rows.length;
  return { values: range(view.count).map((key) => mean((own) => own.values[key])), total: mean((own) => own.total) };
}

const rolloutOf = (view, slot) => weightsOf(view, view.rollout, slot);

function cosinesWith(queryView, patch, view) {
  const token = (own, index) => own.tokens.subarray(index * model.width, (index + 1) * model.width);
  const dot = (a, b) => a.reduce((total, value, i) => total + value * b[i], 0);
  const query = token(queryView, patch), square = dot(query, query);
  return range(view.count).map((index) => {
    const key = token(view, index);
    return dot(query, key) / (Math.sqrt(square * dot(key, key)) || 1);
  });
}

// The patches of each token that fast mode merged, largest group first.
function mergedGroups(view) {
  const members = new Map();
  view.groups.forEach((group, patch) => members.set(group, [...(members.get(group) ?? []), patch]));
  return [...members.values()].filter((patches) => patches.length > 1).sort((a, b) => b.length - a.length);
}

// What the view's image and one patch's centre would come to, if patches were `side` pixels wide.
function arithmetic(view, patch, side) {
  const [height, width] = view.grid.map((n) => n * model.patch);
  const [rows, columns] = [height, width].map((n) => Math.ceil(n / side)), count = rows * columns;
  const [row, column] = rowAndColumn(view, patch).map((n) => Math.floor(((n + 0.5) * model.patch) / side));
  const length = model.prefix + count, flops = 4 * length ** 2 * model.width * model.depth;
  return {
    facts: {
      "Row, column": `${row}, ${column}`,
      Index: row * columns + column,
      "Sequence slot": model.prefix + row * columns + column,
    },
    shapes: {
      Image: `3 x ${height} x ${width}`,
      Tokens: `${rows} x ${columns} = ${count}`,
      Flattened: `${count} x ${3 * side * side}`,
      Embedded: `${count} x ${model.width}`,
      Sequence: `${length} x ${model.width}`,
      Attention: `${model.heads} x ${length} x ${length}`,
      "Attention cost": `${Number((flops / 1e9).toPrecision(3))} GFLOP`,
    },
  };
}
