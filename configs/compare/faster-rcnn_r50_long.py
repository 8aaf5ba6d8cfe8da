# faster-rcnn_r50.py for as long as its score rises. The rate stays constant and the weights are averaged.
# So each checkpoint is a finished model, and --resume with a higher train_cfg.max_iters goes on from it.
_base_ = "faster-rcnn_r50.py"

param_scheduler = _base_.param_scheduler[:1]
custom_hooks = [dict(type="EMAHook", ema_type="ExpMomentumEMA", momentum=0.007, gamma=30)]

val_dataloader = dict(_base_.test_dataloader, _delete_=True)
val_dataloader["dataset"] = dict(_base_.test_dataloader.dataset, split="val")
val_evaluator, val_cfg = dict(_base_.test_evaluator, _delete_=True), dict(_delete_=True, type="ValLoop")
train_cfg = dict(max_iters=4000, val_interval=400)
default_hooks = dict(checkpoint=dict(interval=200))
