"""The BEV model, its dataset and its metric, for mmengine. None of them needs mmcv or mmdet."""

from .dataset import FrameDataset, use_frames
from .detector import BEVDetector
from .metric import BEVMetric

__all__ = ["BEVDetector", "BEVMetric", "FrameDataset", "use_frames"]
