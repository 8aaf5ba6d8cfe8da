"""mmdet's predictions with shapes that do not depend on the image.

Where mmdet drops a box, it stays here with a score of 0. The layers and the box decoding are mmdet's own.
"""

import sys
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from mmdet.models import DetectionTransformer, RPNHead, SingleRoIExtractor, SingleStageDetector, YOLOXHead
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import InputError
from ...formats.onnx import detection_ops
from ...models.backbones.maps import FeatureMaps
from ...models.backbones.padding import unpadded_sizes
from ...vit.images import grid_of
from .pixels import Preparation

_MOST_BOXES = 300  # for a config that sets no max_per_img


class Detections(NamedTuple):
    boxes: Tensor
    labels: Tensor
    scores: Tensor


class FixedShapeDetector(nn.Module):
    """RGB uint8 [3, H, W] to boxes in its pixels, labels and scores, best first."""

    def __init__(self, model: Any, prepare: Preparation) -> None:
        super().__init__()
        self.model, self.prepare = model, prepare

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        with ExitStack() as patches:
            # The deformable DETRs call this, and a trace of it would hold uninitialised memory.
            patches.enter_context(mock.patch("torch._shape_as_tensor", lambda x: torch.tensor(x.shape)))
            for part in self.model.modules():
                if isinstance(part, FeatureMaps) and part.ignore_padding:
                    patches.enter_context(mock.patch.object(part, "forward", partial(_cropped, part)))
            return self._detect(image)

    def _detect(self, image: Tensor) -> tuple[Tensor, ...]:
        model = self.model
        batch = model.data_preprocessor(
            {"inputs": [self.prepare(image)], "data_samples": [self.prepare.sample]}
        )
        images, samples = batch["inputs"], batch["data_samples"]
        if isinstance(model, DetectionTransformer):
            found = model.predict(images, samples)[0].pred_instances
            return found.bboxes, found.labels, found.scores
        if isinstance(model, SingleStageDetector):
            return tuple(_one_stage(model.bbox_head, model.extract_feat(images), samples[0].metainfo))
        if type(getattr(model, "rpn_head", None)) is RPNHead and hasattr(model, "roi_head"):
            return tuple(_two_stages(model, model.extract_feat(images), samples[0].metainfo))
        raise InputError(f"{type(model).__name__} is no one-stage detector, DETR, or R-CNN with an RPNHead.")


def _cropped(backbone: FeatureMaps, images: Tensor) -> tuple[Tensor, ...]:
    """At one size the padding is known, so the graph cuts it off and needs no masks."""
    ((height, width),) = unpadded_sizes(images).tolist()
    with mock.patch.object(backbone, "ignore_padding", False):
        maps = type(backbone).forward(backbone, images[..., :height, :width])
    grids = [grid_of(images, stride) for stride in backbone.strides]
    return tuple(F.pad(x, (0, w - x.shape[3], 0, h - x.shape[2])) for x, (h, w) in zip(maps, grids))


def _suppress(found: Detections, cfg: Any) -> Detections:
    """NMS within each label. The places left over hold zeros."""
    boxes, labels, scores = found
    if cfg.nms.get("type", "nms") != "nms":
        raise InputError(f"ONNX has no {cfg.nms.type}. Set type='nms' in its test_cfg.")
    if cfg.get("min_bbox_size", -1) >= 0:
        scores = scores * ((boxes[:, 2:] - boxes[:, :2]).amin(1) > cfg.min_bbox_size)
    apart = (
        boxes if cfg.nms.get("class_agnostic") else boxes + labels[:, None] * (boxes.max() - boxes.min() + 1)
    )
    count = min(cfg.max_per_img if cfg.get("max_per_img", -1) > 0 else _MOST_BOXES, len(scores))
    kept = detection_ops.nms(apart, scores, cfg.nms.iou_threshold, count)
    used = kept >= 0
    return Detections(boxes[kept] * used[:, None], labels[kept] * used, scores[kept] * used)


def _best_scores(scores: Tensor, threshold: float, count: int, results: dict | None = None) -> tuple:
    """In place of mmdet's `filter_scores_and_topk`, for scores [priors, classes]."""
    best, places = scores.flatten().topk(min(count, scores.numel()) if count > 0 else scores.numel())
    priors, labels = places // scores.shape[1], places % scores.shape[1]
    return best * (best > threshold), labels, priors, results and {k: v[priors] for k, v in results.items()}


def _one_stage(head: Any, maps: tuple[Tensor, ...], about: dict) -> Detections:
    cfg, outputs = head.test_cfg, head(maps)
    if isinstance(head, YOLOXHead):
        return _suppress(_yolox(head, outputs, about), cfg)
    modules = {sys.modules[kind.__module__] for kind in type(head).mro()}
    with ExitStack() as patches:
        for module in (module for module in modules if hasattr(module, "filter_scores_and_topk")):
            patches.enter_context(mock.patch.object(module, "filter_scores_and_topk", _best_scores))
        unfiltered = type(cfg)(cfg, min_bbox_size=-1, conf_thr=-1)
        patches.enter_context(mock.patch.object(head, "test_cfg", unfiltered))
        (found,) = head.predict_by_feat(*outputs, batch_img_metas=[about], rescale=True, with_nms=False)
    return _suppress(Detections(found.bboxes, found.labels, found.scores), cfg)


def _rows(level: Tensor, width: int) -> Tensor:
    """A head's map [1, priors of a cell * width, H, W] as [priors, width]."""
    return level.permute(0, 2, 3, 1).reshape(-1, width)


def _yolox(head: Any, outputs: tuple, about: dict) -> Detections:
    classes, codes, objectness = (torch.cat([_rows(x, x.shape[1]) for x in levels]) for levels in outputs)
    priors = head.prior_generator.grid_priors(
        [x.shape[2:] for x in outputs[0]], device="cpu", with_stride=True
    )
    scores, labels = (classes.sigmoid() * objectness.sigmoid()).max(1)
    cells, strides = torch.cat(priors).split(2, 1)
    centres, halves = cells + codes[:, :2] * strides, codes[:, 2:].exp() * strides / 2
    boxes = torch.cat([centres - halves, centres + halves], 1) / torch.tensor([*about["scale_factor"]] * 2)
    return Detections(boxes, labels, scores * (scores >= head.test_cfg.score_thr))


def _propose(head: Any, maps: tuple[Tensor, ...], about: dict) -> Detections:
    """The labels are the levels, since mmdet suppresses proposals within each."""
    logits, codes = head(maps)
    anchors = head.prior_generator.grid_priors([level.shape[2:] for level in logits], device="cpu")
    levels = []
    for level, priors in enumerate(anchors):
        scores = _rows(logits[level], head.cls_out_channels)
        scores = scores.sigmoid() if head.use_sigmoid_cls else scores.softmax(1)[:, :1]
        scores, zeros, best, _ = _best_scores(scores, 0, head.test_cfg.get("nms_pre", -1))
        boxes = head.bbox_coder.decode(
            priors[best], _rows(codes[level], 4)[best], max_shape=about["img_shape"]
        )
        levels.append((boxes, zeros + level, scores))
    return _suppress(Detections(*map(torch.cat, zip(*levels))), head.test_cfg)


def _extract(
    extractor: Any, maps: tuple[Tensor, ...], rois: Tensor, roi_scale_factor: float | None = None
) -> Any:
    """Each level pools every box. Those of other levels are made empty, which costs little."""
    levels = extractor.map_roi_levels(rois, len(maps))
    boxes = (rois if roi_scale_factor is None else extractor.roi_rescale(rois, roi_scale_factor))[:, 1:]
    pooled = torch.zeros(())
    for level, (layer, features) in enumerate(zip(extractor.roi_layers, maps)):
        if getattr(layer, "pool_mode", None) != "avg":
            raise InputError("only RoIAlign with pool_mode='avg' is exported.")
        here, options = levels == level, (layer.spatial_scale, layer.sampling_ratio, layer.aligned)
        crops = detection_ops.roi_align(features, boxes * here[:, None], list(layer.output_size), *options)
        pooled = torch.where(here[:, None, None, None], crops, pooled)
    return pooled


def _two_stages(model: Any, maps: tuple[Tensor, ...], about: dict) -> Detections:
    proposals, head = _propose(model.rpn_head, maps, about), model.roi_head
    with ExitStack() as patches:
        for extractor in (module for module in head.modules() if isinstance(module, SingleRoIExtractor)):
            patches.enter_context(mock.patch.object(extractor, "forward", partial(_extract, extractor)))
        (found,) = head.predict_bbox(
            maps, [about], [InstanceData(bboxes=proposals.boxes)], None, rescale=True
        )
    scores = found.scores[:, :-1]  # the last class is the background
    scores = scores * (scores > head.test_cfg.score_thr) * (proposals.scores[:, None] > 0)
    boxes = found.bboxes.unflatten(1, (-1, 4)).expand(*scores.shape, 4)
    labels = torch.arange(scores.shape[1]).expand(scores.shape)
    return _suppress(Detections(boxes.flatten(0, 1), labels.flatten(), scores.flatten()), head.test_cfg)
