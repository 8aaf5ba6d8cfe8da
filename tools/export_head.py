"""Save a trained BEV model or planner without its frozen ViT, as the demo's heads are stored."""

import argparse

from vit_backbone.engine.configs import load_config
from vit_backbone.engine.inference import load_frame_model
from vit_backbone.formats.heads import notice_of, save_head

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("config", "checkpoint", "output"):
        parser.add_argument(name)
    parser.add_argument(
        "--notice",
        default="",
        help="what predict tells its users, such as the data's licence (the checkpoint's)",
    )
    args = parser.parse_args()
    cfg = load_config(args.config)
    backbone = cfg.model.backbone
    if backbone.type != "ViTFeatures" or backbone.get("vit") or not cfg.model.get("freeze_backbone"):
        parser.error("the config must freeze an unchanged ViTFeatures backbone")
    save_head(
        load_frame_model(cfg, args.checkpoint),
        backbone.pretrained,
        backbone.get("blocks", (-1,)),
        args.output,
        args.notice or notice_of(args.checkpoint),
    )
