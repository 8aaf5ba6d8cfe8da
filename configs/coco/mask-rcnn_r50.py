# The baseline as mmdet ships it. The COCO recipes in this folder have not been trained here.
_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
