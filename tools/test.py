"""`vit-backbone test`, where OpenMMLab users expect it."""

import sys

from vit_backbone.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
