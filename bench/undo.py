#!/usr/bin/env python3
"""Times what undo adds to a run: in a huge workspace, to a C build, and to a test run.

    python3 bench/undo.py target/release/caravan

Everything happens in a temporary directory, against a scripted model on loopback, in the default
sandbox. The two sides of each ratio run in turn, and each figure is a median. It needs `make` and
`cc`, and for the last row `pytest`.
"""

import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import common
from common import Json

SPARSE_BYTES = 50_000_000_000
CHECKPOINT_BYTES = 10_000_000_000
SOURCES = 40
TURNS = 50

Call = tuple[str, Json]
Row = tuple[str, float, float]


class Bench:
    def __init__(self, binary: Path, root: Path, repeats: int) -> None:
        self.binary, self.root, self.repeats = binary, root, repeats
        self.script: list[Call] = []
        self.last_request = b""
        self.env = common.Server(self.answer).environment(self.folder("home"))

    def answer(self, request: bytes) -> Json:
        self.last_request = request
        name, arguments = self.script.pop(0) if self.script else ("finish", {"summary": "done"})
        return common.call(len(self.script), name, arguments)

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def run(self, work: Path, calls: list[Call], undo: bool = True) -> float:
        self.script = list(calls)
        command = [str(self.binary), "agent", "--set", f"undo={str(undo).lower()}", "Work"]
        started = time.perf_counter()
        subprocess.run(command, cwd=work, env=self.env, check=True, capture_output=True, stdin=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        if b"[exit status" in self.last_request or b"[Refused" in self.last_request:
            raise SystemExit(f"a command failed: {self.last_request[-600:]!r}")
        return seconds

    def compare(self, name: str, base: Callable[[], float], measured: Callable[[], float]) -> Row:
        pairs = [(base(), measured()) for _ in range(self.repeats)]
        return name, statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs)

    def off_and_on(self, name: str, work: Path, calls: list[Call], prepare: Callable[[], object]) -> Row:
        def timed(undo: bool) -> float:
            prepare()
            return self.run(work, calls, undo)

        return self.compare(f"{name}, against undo off", lambda: timed(False), lambda: timed(True))

    def huge_workspace(self, files: int) -> Row:
        empty, huge = self.folder("empty"), self.folder("huge")
        for number in range(files):
            sparse(self.folder(f"huge/d{number % 1000}") / str(number), SPARSE_BYTES // files)
        edit = [bash("date +%N >> notes")]
        name = f"One edit among {files:,} files and 50 GB, against an empty workspace"
        return self.compare(name, lambda: self.run(empty, edit), lambda: self.run(huge, edit))

    def removal(self) -> Row:
        work = self.folder("removal")
        calls = [bash("rm checkpoint")]
        return self.off_and_on("Removing a 10 GB file", work, calls, lambda: sparse(work / "checkpoint", CHECKPOINT_BYTES))

    def turns(self) -> Row:
        calls = [bash(f"echo {number}") for number in range(TURNS)]
        return self.off_and_on(f"{TURNS} shell turns", self.folder("turns"), calls, lambda: None)

    def build(self) -> Row:
        work = self.folder("build")
        for number in range(SOURCES):
            (work / f"f{number}.c").write_text(f'#include <stdio.h>\nint f{number}(void) {{ return puts("x"); }}\n')
        objects = " ".join(f"f{number}.o" for number in range(SOURCES))
        (work / "Makefile").write_text(f"CFLAGS = -O2 -MD\nlib.a: {objects}\n\tar rcs $@ $^\n")
        return self.off_and_on(f"A C build of {SOURCES} files", work, [bash("make -sB")], lambda: None)

    def tests(self) -> Row:
        work = self.folder("tests")
        for number in range(SOURCES):
            cases = (f"def test_{case}(tmp_path):\n    (tmp_path / 'a').write_text('x')\n" for case in range(5))
            (work / f"test_{number}.py").write_text("".join(cases))
        return self.off_and_on(f"`pytest`, {5 * SOURCES} tests that each write a file", work, [bash("pytest -q")], lambda: None)

    def rows(self, files: int) -> Iterator[Row]:
        yield self.huge_workspace(files)
        yield self.removal()
        yield self.turns()
        yield self.build()
        if shutil.which("pytest"):
            yield self.tests()


def bash(command: str) -> Call:
    return "bash", {"command": command}


def sparse(path: Path, size: int) -> None:
    with path.open("wb") as file:
        file.truncate(size)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="runs for each median")
    parser.add_argument("--files", type=int, default=500_000, help="files in the huge workspace")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        print("| Run | Baseline, ms | Measured, ms | Ratio |\n|---|---|---|---|")
        for name, base, measured in Bench(args.binary, Path(root), args.repeats).rows(args.files):
            print(f"| {name} | {base * 1000:.0f} | {measured * 1000:.0f} | {measured / base:.2f} |", flush=True)


if __name__ == "__main__":
    main()
