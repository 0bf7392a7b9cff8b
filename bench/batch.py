#!/usr/bin/env python3
"""Checks that a large batch needs little memory, and costs no more per task than a small one.

    python3 bench/batch.py target/release/caravan

A scripted model on loopback has each task read a file, or every tenth run a confined command, and
then finish. A batch of 10,000 tasks is compared with the mean of two of 1,000, one before and one
after it, in a temporary directory. The exit status is 1 if a target is missed. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import common
from common import Json

MAX_MEMORY_MB = 150
MAX_GROWTH = 1.1
MAX_COST_RATIO = 1.2


@dataclass(frozen=True)
class Run:
    wall_ms: float
    cpu_ms: float
    peak_mb: float
    early_mb: float
    late_mb: float


class Model:
    def __init__(self) -> None:
        self.pid = 0
        self.memory_mb: list[float] = []
        self.server = common.Server(self.answer)

    def answer(self, body: bytes) -> Json:
        messages = json.loads(body)["messages"]
        number = int(messages[1]["content"].split()[1])
        if messages[-1]["role"] == "tool":
            self.memory_mb.append(common.memory_mb(self.pid))
            was_read = "out of memory" in messages[-1]["content"]
            return common.call(len(messages), "finish", {"summary": f"{number} {was_read}"})
        if number % 10 == 0:
            return common.call(len(messages), "bash", {"command": "tail run.log"})
        return common.call(len(messages), "read_file", {"path": "run.log"})


def run(binary: Path, model: Model, root: Path, tasks: int, jobs: int) -> Run:
    work, out = root / "work", str(root / "out")
    work.mkdir(parents=True)
    (work / "run.log").write_text("step done\n" * 50 + "out of memory\n")
    rows = (f"run-{at},Run {at} failed. Find out why from its log.\n" for at in range(tasks))
    (work / "tasks.csv").write_text("id,prompt\n" + "".join(rows))
    environment = model.server.environment(root / "home")
    command = [str(binary), "batch", "tasks.csv", "--out", out, f"--jobs={jobs}"]
    model.memory_mb.clear()
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=work, env=environment) as caravan:
        model.pid = caravan.pid
        _, status, usage = os.wait4(caravan.pid, 0)
    seconds = time.perf_counter() - began

    printed = subprocess.check_output([str(binary), "batch", "results", out], env=environment)
    results = [json.loads(line)["result"] for line in printed.splitlines()]
    if status != 0 or results != [f"{at} True" for at in range(tasks)]:
        sys.exit(f"the batch of {tasks} did not give every task its own result")
    memory, tenth = model.memory_mb, tasks // 10
    return Run(
        wall_ms=seconds * 1e3 / tasks,
        cpu_ms=(usage.ru_utime + usage.ru_stime) * 1e3 / tasks,
        peak_mb=max(memory),
        early_mb=mean(memory[tenth : 2 * tenth]),
        late_mb=mean(memory[-2 * tenth : -tenth]),
    )


def report(small: list[Run], large: Run, tasks: int) -> bool:
    """Prints the figures, and says whether every target was met."""
    costs = [
        ("Time per task, ms", mean(run.wall_ms for run in small), large.wall_ms),
        ("CPU per task, ms", mean(run.cpu_ms for run in small), large.cpu_ms),
    ]
    print(f"{'':20}{tasks // 10:>8}{tasks:>8}{'ratio':>8}{'target':>8}")
    for name, few, many in costs:
        print(f"{name:20}{few:8.2f}{many:8.2f}{many / few:8.2f}{MAX_COST_RATIO:8.2f}")
    peak = max(run.peak_mb for run in small)
    print(f"{'Peak memory, MB':20}{peak:8.1f}{large.peak_mb:8.1f}{'':8}{MAX_MEMORY_MB:8}")
    growth = large.late_mb / large.early_mb
    print(
        f"Memory in the second tenth {large.early_mb:.1f} MB, in the ninth {large.late_mb:.1f} MB: "
        f"ratio {growth:.2f}, target {MAX_GROWTH}"
    )
    is_flat = large.peak_mb < MAX_MEMORY_MB and growth <= MAX_GROWTH
    return is_flat and all(many <= few * MAX_COST_RATIO for _, few, many in costs)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--tasks", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=64, help="default: %(default)s")
    args = parser.parse_args()
    if args.tasks < 100:
        parser.error("--tasks must be at least 100")
    model = Model()
    with tempfile.TemporaryDirectory() as root:
        before, large, after = [
            run(args.binary, model, Path(root) / str(at), tasks, args.jobs)
            for at, tasks in enumerate([args.tasks // 10, args.tasks, args.tasks // 10])
        ]
    if not report([before, after], large, args.tasks):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
