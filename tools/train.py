"""`vit-backbone train`, where OpenMMLab users expect it."""

import sys

from vit_backbone.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
