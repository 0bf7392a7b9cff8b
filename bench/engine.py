#!/usr/bin/env python3
"""Tokens a second of the embedded engine, beside llama-bench on the same file and threads.

The two take turns. Caravan is timed by the events of `caravan complete`, as they arrive: the progress
of a long prompt, and the reply to a short one. Build llama-bench with the same vector instructions as Caravan.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from common import Json, parser

BRIEF = "Write a long story about a fox."
LONG = "The fox ran over the hill and the dog slept in the sun. " * 34 + BRIEF
WRITTEN = 96


def events(binary: Path, model: Path, threads: int, prompt: str, kind: str) -> Iterator[tuple[float, Json]]:
    """Those of one kind, each with the time of its arrival. The run ends when they are dropped."""
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "CARAVAN_THREADS": str(threads)}
        command = [str(binary), "complete", prompt, "--events", "-p", "embedded", "-m", str(model)]
        with subprocess.Popen(command, env=env, cwd=home, stdout=subprocess.PIPE) as run:
            try:
                arrivals = ((time.monotonic(), json.loads(line)) for line in run.stdout or ())
                yield from (arrival for arrival in arrivals if arrival[1]["event"] == kind)
            finally:
                run.kill()


def caravan(binary: Path, model: Path, threads: int) -> tuple[int, float, float]:
    """The length of the long prompt, and the speeds of reading and of writing."""
    progress = events(binary, model, threads, LONG, "progress")
    started, first = next(progress)
    ended = next(at for at, event in progress if event["done"] == event["total"])
    del progress
    written = [at for at, _ in islice(events(binary, model, threads, BRIEF, "text_delta"), WRITTEN)]
    return first["total"], first["total"] / (ended - started), (len(written) - 1) / (written[-1] - written[0])


def llama_bench(program: Path, model: Path, threads: int, read: int) -> tuple[float, float]:
    flags = ["-m", str(model), "-t", str(threads), "-p", str(read), "-n", str(WRITTEN), "-r", "1"]
    ran = subprocess.run([str(program), *flags, "--no-warmup", "-o", "json"], capture_output=True, check=True)
    reading, writing = json.loads(ran.stdout)
    return reading["avg_ts"], writing["avg_ts"]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("llama_bench", type=Path, help="llama.cpp's llama-bench")
    flags.add_argument("model", type=lambda text: Path(text).resolve(), help="a GGUF file")
    flags.add_argument("--threads", type=int, default=2)
    flags.add_argument("--rounds", type=int, default=3)
    args = flags.parse_args()

    ours, theirs = [], []
    for _ in range(args.rounds):
        length, reading, writing = caravan(args.binary, args.model, args.threads)
        ours.append((reading, writing))
        theirs.append(llama_bench(args.llama_bench, args.model, args.threads, length))
    for place, what in enumerate(("reads", "writes")):
        mine, other = (median(speeds[place] for speeds in rounds) for rounds in (ours, theirs))
        print(f"{what}: {mine:.1f} tokens a second, llama-bench {other:.1f}, ratio {mine / other:.2f}")


if __name__ == "__main__":
    main()
