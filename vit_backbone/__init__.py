"""A Vision Transformer backbone for any resolution and any number of cameras."""

from .errors import InputError
from .files import config_path
from .vit.spec import ViTSpec
from .weights.pretrained import ViT
