"""Torch modules over tensors: image backbones, camera tokens, BEV parts and token fusion."""
