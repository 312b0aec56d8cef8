"""``python -m pmc_ref``, the same as ``pmc-ref``."""

from pmc_ref.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
