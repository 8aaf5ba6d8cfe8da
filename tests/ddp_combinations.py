"""Run by torchrun: freezing x checkpointing x windows, with unused parameters forbidden."""

import gc
import itertools

import torch
from torch import distributed

from vit_backbone.openmmlab import ViTBackbone


def main():
    torch.manual_seed(distributed.get_rank())
    for frozen, with_cp, window in itertools.product((0, 1, 2), (False, True), (0, 2)):
        vit = dict(width=32, depth=2, heads=2, mlp_width=32, drop_path=0.5, window=window, global_blocks=(1,))
        backbone = ViTBackbone(
            None, vit=vit, out_channels=8, conv_branch=None, frozen_blocks=frozen, with_cp=with_cp
        )
        model = torch.nn.parallel.DistributedDataParallel(backbone)
        for _ in range(3):
            images = torch.randn(2, 3, 64, 80)
            images[0, :, 40:] = 0  # padding
            model.zero_grad()
            sum(level[:, 0].mean() for level in model(images)[1:]).backward()
        gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
        first = gradient.clone()
        distributed.broadcast(first, 0)
        assert torch.equal(first, gradient) and gradient.abs().sum() > 0
        if distributed.get_rank() == 0:
            print(frozen, with_cp, window, "in step")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    main()
    gc.collect()  # a model that outlives its process group can abort the exit
    distributed.barrier()
    distributed.destroy_process_group()
