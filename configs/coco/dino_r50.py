# The baseline as mmdet ships it. The COCO recipes in this folder have not been trained here.
_base_ = "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py"
