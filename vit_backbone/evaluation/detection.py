"""COCO's metric for a `DetectionFolder`. Importing this needs mmdet."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any
from unittest.mock import patch

from mmdet.datasets.api_wrappers import COCOeval
from mmdet.evaluation import CocoMetric
from mmengine.fileio import dump

_COCO_LIMIT = 100  # detections of a class in an image


class _AtAnyLimit(COCOeval):
    def summarize(self) -> None:
        """pycocotools looks mAP up under a limit of 100, and gives -1 if there is no such limit."""
        *fewer, most = limits = self.params.maxDets
        self.params.maxDets = limits if _COCO_LIMIT in limits else [*fewer, _COCO_LIMIT]
        with redirect_stdout(io.StringIO()) as table:
            super().summarize()
        print(table.getvalue().replace(f"maxDets={self.params.maxDets[-1]} ", f"maxDets={most} "), end="")


class FolderMetric(CocoMetric):
    """Scores as pycocotools does on the user's own file.

    Without an annotation file, mmdet's metric renumbers the classes and takes a box's area for the object's.
    COCO's limit of 100 detections is lifted if an image has more objects of one class than that.
    """

    def __init__(self, proposal_nums: Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__(proposal_nums=proposal_nums or (1, 10, _COCO_LIMIT), **kwargs)
        self.fixed_limit = bool(proposal_nums)

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        whole = [s | {"instances": s["instances"] + s.get("degenerate_instances", [])} for s in data_samples]
        super().process(data_batch, whole)

    def _category_ids(self) -> list[int]:
        """By label. A class that the file does not number gets a number that is free."""
        stated = self.dataset_meta.get("category_ids", {})
        free = itertools.count(max(stated.values(), default=-1) + 1)
        return [stated[name] if name in stated else next(free) for name in self.dataset_meta["classes"]]

    def compute_metrics(self, results: list) -> dict[str, float]:
        ids = self._category_ids()
        self.cat_ids = sorted(ids)  # pycocotools sorts them, and mmdet's table by class assumes that order
        place = [self.cat_ids.index(category) for category in ids]
        results = [(own, found | {"labels": [place[i] for i in found["labels"]]}) for own, found in results]
        counts = (Counter(i["bbox_label"] for i in own["anns"] if not i["ignore_flag"]) for own, _ in results)
        if not self.fixed_limit and any(max(count.values(), default=0) > _COCO_LIMIT for count in counts):
            self.proposal_nums[-1] = max(_COCO_LIMIT, *(len(found["labels"]) for _, found in results))
        with patch("mmdet.evaluation.metrics.coco_metric.COCOeval", _AtAnyLimit):
            metrics = super().compute_metrics(results)
        self._coco_api = self.img_ids = None  # while it holds these labels, mmdet collects no more
        return metrics

    def gt_to_coco_json(self, gt_dicts: Sequence[dict], outfile_prefix: str) -> str:
        ids = self._category_ids()
        annotations: list[dict[str, Any]] = []
        for image in gt_dicts:
            for item in image["anns"]:
                left, top, right, bottom = item.get("unclipped_bbox", item["bbox"])
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image["img_id"],
                        "category_id": ids[item["bbox_label"]],
                        "bbox": [left, top, right - left, bottom - top],
                        "area": item.get("area", (right - left) * (bottom - top)),
                        "iscrowd": item["ignore_flag"],
                    }
                    | ({"segmentation": item["mask"]} if "mask" in item else {})
                )
        content = {
            "info": {},
            "images": [{"id": i["img_id"], "width": i["width"], "height": i["height"]} for i in gt_dicts],
            "categories": [{"id": id, "name": name} for id, name in zip(ids, self.dataset_meta["classes"])],
            "annotations": annotations,
        }
        dump(content, path := f"{outfile_prefix}.gt.json")
        return path
