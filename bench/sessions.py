#!/usr/bin/env python3
"""Times resuming a session and listing sessions.

    python3 bench/sessions.py target/release/caravan

Everything happens in a temporary directory, against a scripted model on loopback. Each figure is
a median, with a warm page cache.
"""

import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import common
from common import Json

COMPACT_EVERY = 400_000
SESSIONS = 10_000


class Model:
    """Makes the calls in `script`, then finishes."""

    def __init__(self) -> None:
        self.script: list[tuple[str, Json]] = []
        self.arrivals: list[float] = []
        self.server = common.Server(self.answer)

    def answer(self, _: bytes) -> Json:
        self.arrivals.append(time.perf_counter())
        name, arguments = self.script.pop(0) if self.script else ("finish", {})
        return common.call(time.time_ns(), name, arguments)


class Bench:
    def __init__(self, binary: Path, root: Path, repeats: int) -> None:
        self.binary, self.repeats = binary, repeats
        self.home, self.work = root / "home", root / "work"
        self.home.mkdir()
        self.work.mkdir()
        self.model = Model()
        self.env = self.model.server.environment(self.home) | {"CARAVAN_PERMISSIONS": "auto"}
        self.caravan("agent", "Make the store")
        (self.sessions,) = (self.home / ".caravan/sessions").iterdir()

    def run(self, *command: str | Path) -> float:
        started = time.perf_counter()
        done = subprocess.run(
            command, cwd=self.work, env=self.env, capture_output=True, check=False
        )
        if done.returncode != 0:
            raise SystemExit(f"{command} failed:\n{done.stderr.decode(errors='replace')}")
        return time.perf_counter() - started

    def caravan(self, *args: str) -> float:
        return self.run(self.binary, *args)

    def median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.repeats))

    def save(self, name: str, size: int, compact_every: int | None) -> None:
        (self.sessions / name).mkdir()
        with (self.sessions / name / "events.jsonl").open("w") as log:
            log.writelines(lines(size, compact_every))

    def resume(self, megabytes: int, compact_every: int | None) -> float:
        """From the start of the process to its first request."""
        self.save("long", megabytes * 1_000_000, compact_every)

        def once() -> float:
            self.model.arrivals.clear()
            started = time.perf_counter()
            self.caravan("agent", "--session", "long", "--context-window", "1000000000", "Go on")
            return self.model.arrivals[0] - started

        seconds = self.median(once)
        shutil.rmtree(self.sessions / "long")
        return seconds

    def listing(self) -> float:
        for number in range(SESSIONS):
            self.save(f"s{number}", 10_000, None)
        return self.median(lambda: self.caravan("sessions", "list"))


def lines(size: int, compact_every: int | None) -> Iterator[str]:
    """A version 1 log of about `size` bytes: a task, then calls with 2 kB results."""
    task = {"role": "user", "content": "Check every file"}
    seq = written = compacted_at = 0
    records: list[Json] = [{"entry": {"message": task}}]
    while written < size:
        for record in records:
            seq += 1
            chain = {"v": 1, "id": seq, "parent": seq - 1 or None, "seq": seq}
            line = json.dumps(chain | {"ts": time.time(), "state": "running"} | record) + "\n"
            written += len(line)
            yield line
        call = {"id": f"c{seq}", "name": "bash", "arguments": '{"command": "cat notes"}'}
        result = {"role": "tool", "call_id": call["id"], "content": "a line of output\n" * 120}
        records = [
            {"entry": {"message": {"role": "assistant", "calls": [call]}}},
            {"entry": {"call_started": {"call_id": call["id"]}}},
            {"entry": {"message": result}},
        ]
        if compact_every and written - compacted_at > compact_every:
            compacted_at = written
            kept = [task, {"role": "summary", "content": "All is well so far."}]
            carried: Json = {"epoch": None, "started": []}
            records.append({"entry": {"compaction": {"messages": kept}}, "carried": carried})


def figures(bench: Bench) -> Iterator[tuple[str, float]]:
    for size in (10, 100):
        yield f"Resume {size} MB, compacted every 400 kB", bench.resume(size, COMPACT_EVERY)
    for size in (10, 100):
        yield f"Resume {size} MB, never compacted", bench.resume(size, None)
    yield f"List the latest 50 of {SESSIONS:,}", bench.listing()


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="runs for each median")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        print("| Measure | ms |\n|---|---|")
        for name, seconds in figures(Bench(args.binary, Path(root), args.repeats)):
            print(f"| {name} | {seconds * 1000:.0f} |", flush=True)


if __name__ == "__main__":
    main()
