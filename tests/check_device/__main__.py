import sys

import tyro

from tests.check_device.command import main

if __name__ == "__main__":
    sys.exit(tyro.cli(main))
