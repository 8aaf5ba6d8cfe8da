"""The mean patch cosine of a speed setting to the exact model, for each of your own images."""

import argparse

import torch
import torch.nn.functional as F

from vit_backbone import ViT
from vit_backbone.cli import options
from vit_backbone.datasets.images import read_image

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    options.add_weights(parser)
    options.add_size(parser, "448x798")
    options.add_speed(parser, "fast")
    args = parser.parse_args()
    exact, fast = (ViT.from_pretrained(args.weights, speed=speed) for speed in ("exact", args.speed))
    for path in args.images:
        rgb = torch.from_numpy(read_image(path)).permute(2, 0, 1)[None]
        image = exact.normalize(F.interpolate(rgb, args.size, mode="bilinear", antialias=True))
        with torch.no_grad():
            cosines = F.cosine_similarity(fast(image).patches, exact(image).patches, dim=-1)
        print(f"{path}: mean {cosines.mean():.3f}, 5th percentile {cosines.quantile(0.05):.3f}")
