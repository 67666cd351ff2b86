"""`python -m metalearn` is the `metalearn` command."""

from metalearn.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
