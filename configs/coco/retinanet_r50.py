# The baseline as mmdet ships it. The COCO recipes in this folder have not been trained here.
_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
