# The control: ResNet-50's maps are standardised, as ViTBackbone's are.
_base_ = "faster-rcnn_r50.py"

model = dict(backbone=dict(_delete_=True, type="StandardizedBackbone", network=_base_.model.backbone))
