"""The COCO-trained DETR from which the docs measure --keep-heads."""

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.registry import MODELS, init_default_scope
from torch.testing import assert_close

from tools.convert_detr import WEIGHTS, mmdet_state
from vit_backbone.engine.configs import load_config
from vit_backbone.vit.weights.sources import read_checkpoint


@pytest.mark.slow
@torch.no_grad()
def test_the_converted_detr_gives_the_classes_and_boxes_of_transformers():
    from transformers import DetrForObjectDetection

    init_default_scope("mmdet")
    for _ in range(2):  # as compare does: DETRHead spoils its default loss for a second build
        model = MODELS.build(load_config("compare/detr_r50.py", ["model.bbox_head.num_classes=91"]).model)
    model.load_state_dict(mmdet_state(read_checkpoint(WEIGHTS).state))
    model.eval()
    images = torch.randn(1, 3, 128, 160)
    sample = DetDataSample(metainfo=dict(img_shape=(128, 160), batch_input_shape=(128, 160)))
    logits, boxes = model(images, [sample], mode="tensor")
    wanted = DetrForObjectDetection.from_pretrained(WEIGHTS).eval()(images)
    assert_close((logits[-1], boxes[-1]), (wanted.logits, wanted.pred_boxes), atol=2e-3, rtol=1e-3)
