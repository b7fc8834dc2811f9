"""Run every benchmark but MerLin's, each in its own process."""

import subprocess
import sys

NAMES = (
    "peers",
    "machine",
    "planner",
    "workflows",
    "scale",
    "lemma1",
    "strawberry",
    "noise",
    "accuracy",
)

for name in NAMES:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
