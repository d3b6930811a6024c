"""`python train.py ...` is `jaxdial train ...`."""

import sys

from jaxdial.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
