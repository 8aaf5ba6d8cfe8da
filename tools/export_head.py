"""Save a trained BEV model or planner without its frozen ViT, as the demo's heads are stored."""

import argparse

from vit_backbone.engine.configs import load_config
from vit_backbone.engine.kinds import BEV, PLANNER, adopt_to_predict
from vit_backbone.engine.loading import open_trained
from vit_backbone.formats.heads import save_head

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
    cfg, checkpoint = load_config(args.config), open_trained(args.checkpoint)
    if (kind := adopt_to_predict(cfg, checkpoint)) not in (BEV, PLANNER):
        parser.error(f"{args.config} holds a {kind.name}, and a head file is for a BEV model or a planner")
    save_head(kind.load(cfg, checkpoint), cfg.model, args.output, args.notice or checkpoint.notice)
