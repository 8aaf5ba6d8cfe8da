"""Save facebook/detr-resnet-50, which was trained on COCO, under the names of mmdet's DETR, for fine-tuning.

Its classifier has an output for each of COCO's 91 category ids, so mmdet's 80-class config cannot load that.
"""

import argparse
import re
from pathlib import Path

import torch

from vit_backbone.files import atomic_path
from vit_backbone.vit.weights.sources import State, read_checkpoint

WEIGHTS = "facebook/detr-resnet-50"
_RENAMINGS = [  # applied in this order
    (r"^model\.", ""),
    (r"^backbone\.conv_encoder\.model", "backbone"),
    (r"^input_projection", "neck.convs.0.conv"),
    (r"^query_position_embeddings", "query_embedding"),
    (r"^decoder\.layernorm", "decoder.post_norm"),
    (r"self_attn_layer_norm", "norms.0"),
    (r"encoder_attn_layer_norm", "norms.1"),
    (r"^(encoder.*)final_layer_norm", r"\1norms.1"),
    (r"final_layer_norm", "norms.2"),
    (r"self_attn", "self_attn.attn"),
    (r"encoder_attn", "cross_attn.attn"),
    (r"fc1", "ffn.layers.0.0"),
    (r"fc2", "ffn.layers.1"),
    (r"^class_labels_classifier", "bbox_head.fc_cls"),
    (r"^bbox_predictor\.layers\.0", "bbox_head.reg_ffn.layers.0.0"),
    (r"^bbox_predictor\.layers\.1", "bbox_head.reg_ffn.layers.1"),
    (r"^bbox_predictor\.layers\.2", "bbox_head.fc_reg"),
]


def mmdet_state(state: State) -> State:
    """Rename transformers' tensors, and join each attention's query, key and value layers."""
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in _RENAMINGS:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    for name in [name for name in renamed if ".q_proj." in name]:
        parts = [renamed.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        renamed[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return renamed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the file to write, such as detr.pth")
    output = parser.parse_args().output
    state = mmdet_state(read_checkpoint(WEIGHTS).state)
    with atomic_path(output) as path:
        torch.save({"state_dict": state}, path)


if __name__ == "__main__":
    main()
