"""The largest inputs that are accepted. docs/reference/limits.md lists them."""

from .errors import InputError

PIXELS = 80_000_000  # in an image file
CAMERAS = 32
TOKENS = 2**18  # in an image: 4096 x 4096 pixels at patch 8
SCORES = 2**30  # in attention that is stored whole
BEV_SIDE = 2048
JSON_BYTES = 2**31  # of a file that is parsed whole
INFO_BYTES = 2**33
YAML_BYTES = 2**26
XML_BYTES = 2**24
LABEL_BYTES = 2**24  # of a YOLO or KITTI text file
FILES = 2**22  # in a folder that is searched, with its subfolders
CLASSES = 2**16  # that are known only by number
NESTING = 32
SPEC = {"width": 2**14, "depth": 256, "mlp_width": 2**17, "patch": 256, "registers": 1024}


def check_limit(count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is past the limit of {limit:,}. {fix}")
