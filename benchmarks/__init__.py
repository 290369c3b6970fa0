"""daskode beside its peers, at equal error. Run `python -m benchmarks --help`."""

from pathlib import Path

OUT = Path(__file__).parent / "out"
