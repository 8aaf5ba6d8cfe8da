// Painting a view's layer, and the ground from above, on their canvases.
const RAMP = [[10, 8, 40], [90, 25, 130], [200, 55, 85], [250, 145, 25], [255, 250, 170]];
const OPACITY = 0.65, WHAT_IF = "#ff9ad5", LARGEST_CANVAS = 4096;

function rampColour(position) {
  const at = Math.min(Math.max(position, 0), 1) * (RAMP.length - 1), below = Math.min(Math.floor(at), RAMP.length - 2);
  return `rgb(${RAMP[below].map((low, i) => Math.round(low + (at - below) * (RAMP[below + 1][i] - low)))})`;
}

// The edge of a set of patches, without the lines between them.
function strokeOutline(pen, view, side, { patches, colour, width = 2 }) {
  const inside = new Set(patches.map((patch) => String(rowAndColumn(view, patch))));
  pen.beginPath();
  for (const [y, x] of patches.map((patch) => rowAndColumn(view, patch))) {
    for (const [down, right] of [[-1, 0], [1, 0], [0, -1], [0, 1]]) {
      if (inside.has(String([y + down, x + right]))) continue;
      pen.moveTo((x + (right > 0)) * side, (y + (down > 0)) * side);
      pen.lineTo((x + (right >= 0)) * side, (y + (down >= 0)) * side);
    }
  }
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineCap: "square" }).stroke();
}

// `side` is a patch's width on the screen. Each of `grids` has a `step` in patches, and a `colour`.
function drawView(view, side, { values, fills = [], outlines = [], labels = [] }, scale, grids) {
  const [height, width] = view.grid.map((n) => n * side), { canvas } = view;
  const density = Math.min(devicePixelRatio, LARGEST_CANVAS / Math.max(height, width));
  Object.assign(canvas, { width: Math.ceil(width * density), height: Math.ceil(height * density) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d"), [rows, columns] = view.grid;
  pen.scale(canvas.width / width, canvas.height / height);
  pen.imageSmoothingQuality = "high";
  pen.filter = values ? "grayscale(1)" : "none"; // so that the only colours are the key's
  pen.drawImage(view.picture, 0, 0, width, height);
  pen.filter = "none";

  const overlay = new OffscreenCanvas(columns, rows).getContext("2d"); // one pixel a patch
  const painted = values?.map((value, patch) => ({ patches: [patch], colour: rampColour(scale.position(value)) }));
  for (const { patches, colour } of painted ?? fills) {
    overlay.fillStyle = colour;
    for (const patch of patches) overlay.fillRect(...rowAndColumn(view, patch).reverse(), 1, 1);
  }
  Object.assign(pen, { globalAlpha: OPACITY, imageSmoothingEnabled: false }).drawImage(overlay.canvas, 0, 0, width, height);
  pen.globalAlpha = 1;

  for (const { step, colour } of grids) {
    pen.fillStyle = colour;
    for (let x = step * side; x < width - 1; x += step * side) pen.fillRect(x - 0.5, 0, 1, height);
    for (let y = step * side; y < height - 1; y += step * side) pen.fillRect(0, y - 0.5, width, 1);
  }
  outlines.forEach((outline) => strokeOutline(pen, view, side, outline));
  Object.assign(pen, { font: `bold ${Math.min(0.7 * side, 14)}px sans-serif`, textAlign: "center", textBaseline: "middle" });
  Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 3, lineJoin: "round" });
  for (const [patch, text] of labels) {
    const [y, x] = rowAndColumn(view, patch).map((n) => (n + 0.5) * side);
    pen.strokeText(text, x, y + 1);
    pen.fillText(text, x, y + 1);
  }
}

// Cells are numbered along x, then y. On the canvas, x is up and y is left.
function drawGround(canvas, readers, chosenCell, chosenBox) {
  const pen = canvas.getContext("2d"), side = canvas.width / bev.side;
  const corner = (cell) => [Math.floor(cell / bev.side), cell % bev.side].map((n) => canvas.width - side * (n + 1));
  pen.drawImage(bev.picture, 0, 0, canvas.width, canvas.height);
  pen.fillStyle = `${CHOSEN}cc`;
  readers.forEach((cell) => pen.fillRect(...corner(cell), side, side));
  Object.assign(pen, { lineWidth: 6, strokeStyle: CELL });
  if (chosenCell !== undefined) pen.strokeRect(...corner(chosenCell), side, side);
  const scale = canvas.width / (2 * bev.reach), middle = canvas.width / 2;
  bev.boxes?.forEach(({ box: [x, y, , length, width, , yaw] }, index) => {
    pen.save();
    pen.translate(middle - y * scale, middle - x * scale);
    pen.rotate(-yaw);
    Object.assign(pen, index === chosenBox ? { lineWidth: 6, strokeStyle: CELL } : { lineWidth: 3, strokeStyle: "#fff" });
    pen.strokeRect((-width / 2) * scale, (-length / 2) * scale, width * scale, length * scale);
    pen.restore();
  });
  Object.assign(pen, { font: "bold 26px sans-serif", fillStyle: "#fff", strokeStyle: "#000", lineWidth: 6, lineJoin: "round" });
  for (const [text, x, y] of [["↑ x, ahead", middle - 12, 28], ["← y, left", 4, middle + 9]]) {
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }
}
