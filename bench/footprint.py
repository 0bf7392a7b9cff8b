#!/usr/bin/env python3
"""What Caravan costs apart from the model, with every default on, and its `grep` beside ripgrep.

Everything happens in a temporary directory, against a scripted model on loopback. Each figure is a
median, with a warm page cache. Only `--tree` is read outside it.
"""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import common
from common import Json

TURNS = 50
RUNS = 9
# No file has it, so every byte is searched.
PATTERN = r"fn \w+_of_no_such_name\("


@dataclass
class Request:
    at: float
    body: bytes
    memory_mb: float


class Bench:
    def __init__(self, binary: Path, home: Path) -> None:
        self.binary = binary
        self.script: list[tuple[str, Json]] = []
        self.requests: list[Request] = []
        self.env = common.Server(self.answer).environment(home)
        self.process: subprocess.Popen[bytes] | None = None

    def answer(self, body: bytes) -> Json:
        at = time.perf_counter()
        memory = common.memory_mb(self.process.pid) if self.process else 0
        self.requests.append(Request(at, body, memory))
        name, arguments = self.script.pop(0) if self.script else ("finish", {"summary": "done"})
        return common.call(len(self.requests), name, arguments)

    def run(self, work: Path, calls: list[tuple[str, Json]], *flags: str) -> tuple[float, list[Request]]:
        """When the run began, and its requests."""
        self.script, self.requests, self.process = list(calls), [], None
        command = [str(self.binary), "agent", "Say hi.", "--quiet", "--max-turns", "1000", *flags]
        began = time.perf_counter()
        self.process = subprocess.Popen(
            command, cwd=work, env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        if self.process.wait() != 0 or len(self.requests) != len(calls) + 1:
            raise SystemExit(f"{command} did not follow the script")
        return began, self.requests


def extends(before: Request, after: Request) -> bool:
    old, new = json.loads(before.body), json.loads(after.body)
    return bool(new["tools"] == old["tools"] and new["messages"][: len(old["messages"])] == old["messages"])


def costs(bench: Bench, work: Path) -> Iterator[tuple[str, str]]:
    short = [bench.run(work, []) for _ in range(RUNS + 1)][1:]
    yield "Start to first request", f"{median(first.at - began for began, (first,) in short) * 1000:.1f} ms"
    yield "Memory at that request", f"{median(first.memory_mb for _, (first,) in short):.1f} MB"

    _, requests = bench.run(work, [("bash", {"command": f"echo hi {turn}"}) for turn in range(TURNS)])
    if not all(b"hi %d" % turn in request.body for turn, request in enumerate(requests[1:])):
        raise SystemExit("the output of a command did not reach the model")
    yield "A shell turn", f"{median(after.at - before.at for before, after in pairwise(requests)) * 1000:.1f} ms"
    yield "Requests that extend the last", f"{sum(extends(*pair) for pair in pairwise(requests))} of {TURNS}"

    for profile in ("core", "full"):
        _, (first,) = bench.run(work, [], "--set", f"tool_profile={profile}")
        yield f"First request, `{profile}` tools", f"{len(first.body):,} bytes"
    yield "The binary", f"{bench.binary.stat().st_size / 1e6:.1f} MB"


def searches(bench: Bench, tree: Path, ripgrep: str) -> Iterator[tuple[str, str]]:
    ours, theirs = [], []
    for _ in range(RUNS):
        _, (before, after) = bench.run(tree, [("grep", {"pattern": PATTERN})])
        if (result := json.loads(after.body)["messages"][-1]["content"]).startswith("Error"):
            raise SystemExit(result)
        ours.append(after.at - before.at)
        began = time.perf_counter()
        subprocess.run([ripgrep, PATTERN, "."], cwd=tree, capture_output=True, check=False)
        theirs.append(time.perf_counter() - began)
    yield "`grep` of the tree", f"{median(ours) * 1000:.0f} ms"
    yield "`rg` of the tree", f"{median(theirs) * 1000:.0f} ms"


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--tree", type=Path, help="a large directory to search; needs rg on PATH")
    args = parser.parse_args()
    ripgrep = shutil.which("rg")
    if args.tree and not ripgrep:
        parser.error("--tree needs rg on PATH")
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as work:
        bench = Bench(args.binary, Path(home))
        figures = list(costs(bench, Path(work)))
        if args.tree and ripgrep:
            figures += searches(bench, args.tree, ripgrep)
    print("| Measure | Figure |\n|---|---|")
    for name, figure in figures:
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
