"""`python -m bench` runs the benchmarks and rewrites the tables and charts in docs/. Arguments go to pytest."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import report
from bench.worker import ROOT

with tempfile.TemporaryDirectory() as folder:
    results = Path(folder, "results.json")
    command = [sys.executable, "-m", "pytest", "-q", "bench", "--benchmark-quiet", f"--benchmark-json={results}"]
    if status := subprocess.call([*command, *sys.argv[1:]], cwd=ROOT):
        sys.exit(status)
    report.write(json.loads(results.read_text()), ROOT / "docs")
