"""COCO's metric for a `DetectionFolder`. Importing this needs mmdet."""

import itertools
from collections.abc import Sequence
from typing import Any

from mmdet.evaluation import CocoMetric
from mmengine.fileio import dump


class FolderMetric(CocoMetric):
    """Scores as pycocotools does on the user's own file.

    Without an annotation file, mmdet's metric renumbers the classes and takes a box's area for the object's.
    """

    def __init__(self, proposal_nums: Sequence[int] = (1, 10, 100), **kwargs: Any) -> None:
        super().__init__(proposal_nums=proposal_nums, **kwargs)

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
        return super().compute_metrics(
            [
                (truth, found | {"labels": [place[label] for label in found["labels"]]})
                for truth, found in results
            ]
        )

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
