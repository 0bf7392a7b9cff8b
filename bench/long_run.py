#!/usr/bin/env python3
"""Checks that a long run in a small window keeps its task, and gets no larger or slower.

    python3 bench/long_run.py target/release/caravan

A scripted model on loopback reads, writes and runs commands for 2,000 turns in a window of 8,192
tokens, in a temporary directory. The exit status is 1 if a target is missed. Linux only.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import common
from common import Json

WINDOW = 8192
SPAN = 100
MAX_COST_RATIO = 1.5
MAX_MEMORY_RATIO = 1.1
TASK = "Go through the station log. Never change it, and keep notes in notes.txt."
SUMMARY = "Part of the station log has been read, and notes.txt is up to date."


@dataclass(frozen=True)
class Sample:
    """The run so far, as a turn's request arrives."""

    seconds: float
    cpu_seconds: float
    tokens: int
    memory_mb: float


def step(turn: int) -> tuple[str, Json]:
    """The same mix in every ten turns, and never the same call twice."""
    if turn % 10 == 3:
        return "write_file", {"path": "notes.txt", "content": f"At turn {turn}.\n" * 20}
    if turn % 10 == 7:
        return "bash", {"command": f"seq {turn + 10_000} {turn + 10_030}"}
    return "read_file", {"path": "station.log", "offset": turn + 1000, "limit": 20}


def count_tokens(body: bytes) -> int:
    """One for each digit and for four other bytes, the JSON included."""
    others = len(body.translate(None, b"0123456789"))
    return len(body) - others + others // 4


class Model:
    def __init__(self, turns: int) -> None:
        self.turns = turns
        self.pid = 0
        self.samples: list[Sample] = []
        self.tokens = 0
        self.largest = 0
        self.summaries = 0
        self.without_task = 0
        self.server = common.Server(self.answer)

    def sample(self) -> Sample:
        # The main thread, which runs the loop. `stat` would count all, but only in 10 ms ticks.
        cpu = int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9
        return Sample(time.perf_counter(), cpu, self.tokens, common.memory_mb(self.pid))

    def answer(self, body: bytes) -> Json:
        request, tokens = json.loads(body), count_tokens(body)
        reply = common.say(SUMMARY)
        if "tools" in request:
            turn = len(self.samples)
            self.samples.append(self.sample())
            self.without_task += all(said["content"] != TASK for said in request["messages"])
            name, arguments = step(turn) if turn < self.turns else ("finish", {})
            reply = common.call(turn, name, arguments)
        else:
            self.summaries += 1
        self.tokens += tokens
        self.largest = max(self.largest, tokens)
        return reply | {"usage": {"prompt_tokens": tokens, "completion_tokens": 20}}


def run(binary: Path, model: Model, root: Path) -> None:
    work = root / "work"
    work.mkdir()
    rows = (f"it was calm at the station on day {day}\n" for day in range(model.turns + 2000))
    (work / "station.log").write_text("".join(rows))
    environment = model.server.environment(root / "home") | {"CARAVAN_CONTEXT_WINDOW": str(WINDOW)}
    command = [str(binary), "agent", TASK, "--json", "--max-turns", "0"]
    with subprocess.Popen(command, cwd=work, env=environment, stdout=subprocess.PIPE) as caravan:
        model.pid = caravan.pid
        output = caravan.communicate()[0].decode()
    if caravan.returncode != 0:
        sys.exit(f"the run failed after {len(model.samples)} turns: {output}")


def report(model: Model) -> bool:
    """Prints the figures, and says whether every target was met."""
    start, early, late, end = (model.samples[at] for at in (0, SPAN, -SPAN - 1, -1))
    print(f"{model.turns} turns and {model.summaries} summaries")
    print(f"Requests without the task: {model.without_task}")
    print(f"Largest request: {model.largest} of {WINDOW} tokens\n")
    rows = [
        ("Time, s", early.seconds - start.seconds, end.seconds - late.seconds),
        ("Loop CPU, s", early.cpu_seconds - start.cpu_seconds, end.cpu_seconds - late.cpu_seconds),
        ("Tokens sent, k", (early.tokens - start.tokens) / 1e3, (end.tokens - late.tokens) / 1e3),
    ]
    targets = [(*row, MAX_COST_RATIO) for row in rows]
    targets.append(("Memory after, MB", early.memory_mb, end.memory_mb, MAX_MEMORY_RATIO))
    print(f"{'':18}{f'first {SPAN}':>10}{f'last {SPAN}':>10}{'ratio':>8}{'target':>8}")
    for name, first, last, target in targets:
        print(f"{name:18}{first:10.2f}{last:10.2f}{last / first:8.2f}{target:8.2f}")
    is_flat = all(last <= first * target for _, first, last, target in targets)
    return is_flat and model.without_task == 0 and model.largest <= WINDOW


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--turns", type=int, default=2000, help="default: %(default)s")
    args = parser.parse_args()
    if args.turns < 2 * SPAN:
        parser.error(f"--turns must be at least {2 * SPAN}")
    model = Model(args.turns)
    with tempfile.TemporaryDirectory() as root:
        run(args.binary, model, Path(root))
    if not report(model):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
