import argparse
import sys
from pathlib import Path

from tests.check_device.command import NAMES, main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=main.__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=argparse.SUPPRESS, help="The report.")
    parser.add_argument("--only", nargs="+", default=NAMES, help=f"Any of: {' '.join(NAMES)}.")
    sys.exit(main(**vars(parser.parse_args())))
