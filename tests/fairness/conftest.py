import sys
from pathlib import Path

# The random federations and the probes are those of benchmarks/false_alarms.py.
sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
