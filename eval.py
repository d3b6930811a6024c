"""`python eval.py ...` is `jaxdial eval ...`."""

import sys

from jaxdial.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
