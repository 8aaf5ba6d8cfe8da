"""The table of a comparison."""

import statistics
from collections.abc import Sequence
from typing import Any

Rows = dict[str, dict[str, list]]  # for each row and model, a value for each seed; None if there is none
_OVERALL = {"mAP": "", "AP50": "_50", "AP75": "_75"}
# COCO's bounds on an object's area, in the image's own pixels.
_SIZES = {"small": ("_s", 0, 32**2), "medium": ("_m", 32**2, 96**2), "large": ("_l", 96**2, 1e10)}


def score_rows(scores: dict[str, list[dict[str, float]]], truth: dict[str, Any]) -> Rows:
    """In points. A size or a class that the test split lacks has no score, and finding nothing scores 0."""
    objects = [item for item in truth["annotations"] if not item["iscrowd"]]
    masks = any("segm_mAP" in run for runs in scores.values() for run in runs)
    keys: dict[str, str | None] = {row: f"bbox_mAP{end}" for row, end in _OVERALL.items()}
    keys |= {"mask mAP": "segm_mAP"} if masks else {}
    for size, (end, low, high) in _SIZES.items():
        count = sum(low <= item["area"] <= high for item in objects)
        keys[f"mAP, {size} ({count} objects)"] = f"bbox_mAP{end}" if count else None
    for category in truth["categories"]:  # mmdet keeps the last kind of score by class
        count = sum(item["category_id"] == category["id"] for item in objects)
        row = f"{'mask ' * masks}AP, {category['name']} ({count} objects)"
        keys[row] = f"{category['name']}_precision" if count else None
    return {
        row: {
            name: [key and round(100 * run.get(key, 0), 1) for run in runs] for name, runs in scores.items()
        }
        for row, key in keys.items()
    }


def _cell(values: list) -> str:
    if None in values:
        return "none"
    spread = f" ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


def _as_text(text: str) -> str:
    """Class names and paths are the user's, and must not become markup."""
    return "".join(f"\\{c}" if c in "\\|<>[]*`&" else c for c in " ".join(text.split()))


def as_markdown(rows: Rows, caption: str, changes: Sequence[str]) -> str:
    lines = [["", "original", "ViT", "difference"]]
    for row, values in rows.items():
        old, new = values["original"], values["vit"]
        difference = "" if None in old + new else f"{statistics.mean(new) - statistics.mean(old):+.1f}"
        lines.append([_as_text(row), _cell(old), _cell(new), difference])
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    table = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
    listed = [f"- {_as_text(change)}" for change in changes]
    return "\n".join([*table, "", caption, "", "The ViT's config differs in:", "", *listed, ""])
