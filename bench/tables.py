#!/usr/bin/env python3
"""Compares a sum over a million rows with awk's, and checks that memory does not grow with the file.

    python3 bench/tables.py target/release/caravan

A scripted model on loopback makes one `sql` call. Its time is from the model's reply to the next
request, and the best of five counts for both programs. The exit status is 1 if a target is missed.
Linux only.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import common
from common import Json

MAX_RATIO = 3.0
MAX_GROWTH_MB = 2.0
RUNS = 5


class Model:
    def __init__(self) -> None:
        self.pid = 0
        self.asked_at = 0.0
        self.seconds = 0.0
        self.peak_mb = 0.0
        self.result = ""
        self.server = common.Server(self.answer)

    def answer(self, body: bytes) -> Json:
        last = json.loads(body)["messages"][-1]
        if last["role"] != "tool":
            self.asked_at = time.perf_counter()
            return common.call(1, "sql", {"query": "SELECT sum(amount) FROM 'table.csv'"})
        self.seconds = time.perf_counter() - self.asked_at
        self.result = last["content"]
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        self.peak_mb = int(peak[0]) * 1024 / 1e6
        return common.call(2, "finish", {"summary": "done"})


def write_table(path: Path, rows: int) -> Decimal:
    """Gives the sum of its amounts."""
    cents = [at * 7919 % 1_000_003 for at in range(rows)]
    with path.open("w") as file:
        file.write("id,site,day,amount\n")
        for at, amount in enumerate(cents):
            file.write(f"{at},site-{at % 97},2024-03-{at % 28 + 1:02},{amount / 100:.2f}\n")
    return Decimal(sum(cents)) / 100


def measure(binary: Path, model: Model, root: Path, rows: int) -> tuple[float, float, float]:
    """Gives Caravan's seconds, awk's seconds, and Caravan's peak memory in MB."""
    work = root / str(rows)
    work.mkdir()
    expected = write_table(work / "table.csv", rows)
    ours, theirs = [], []
    for _ in range(RUNS):
        command = [str(binary), "run", "Sum it."]
        environment = model.server.environment(root / "home")
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            command, cwd=work, env=environment, stdin=quiet, stdout=quiet, stderr=quiet
        ) as caravan:
            model.pid = caravan.pid
        if model.result != f"sum(amount) = {expected}":
            sys.exit(f"the sum is {expected}, and the tool said: {model.result}")
        ours.append(model.seconds)
        began = time.perf_counter()
        awk = ["awk", "-F,", "NR > 1 { sum += $4 } END { print sum }", "table.csv"]
        subprocess.run(awk, cwd=work, stdout=quiet, check=True, env={**os.environ, "LC_ALL": "C"})
        theirs.append(time.perf_counter() - began)
    return min(ours), min(theirs), model.peak_mb


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="default: %(default)s")
    args = parser.parse_args()
    if args.rows < 100:
        parser.error("--rows must be at least 100")
    model = Model()
    with tempfile.TemporaryDirectory() as root:
        _, _, small_mb = measure(args.binary, model, Path(root), args.rows // 10)
        ours, theirs, large_mb = measure(args.binary, model, Path(root), args.rows)
    print(f"sql {ours:.3f} s, awk {theirs:.3f} s: ratio {ours / theirs:.2f}, target {MAX_RATIO}")
    print(f"Peak memory {large_mb:.1f} MB, and {small_mb:.1f} MB with a tenth of the rows")
    if ours > MAX_RATIO * theirs or large_mb > small_mb + MAX_GROWTH_MB:
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
