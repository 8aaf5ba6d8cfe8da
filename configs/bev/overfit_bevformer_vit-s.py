_base_ = "overfit_lift-splat_vit-s.py"

model = dict(view="cross_attention")
