# Written by `vit-backbone swap`.
_base_ = "overfit_r50.py"

model = dict(backbone=dict(_delete_=True, type="ViTBackbone", pretrained="facebook/dinov2-small"))
optim_wrapper = dict(constructor="ViTLayerDecay")
