#!/usr/bin/env python3
"""Checks that outsized and odd input works, or is refused quickly and clearly.

    python3 bench/stress.py target/release/caravan [PART OF A CASE'S NAME ...]

Each case runs the binary against a scripted model on loopback, under a cap on memory and time, and
passes if it ends by itself and says what is expected. The files take 6 GB and 500,000 inodes in
TMPDIR until the end. The exit status is 1 if a case fails. Linux only; needs prlimit and unshare.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import common
from common import Json

MEMORY_CAP = 2 << 30
DEEP = "[" * 100_000 + "]" * 100_000
DEEP_OBJECT = '{"a":' * 100_000 + "1" + "}" * 100_000
SPECIAL = "not a regular file"
NESTED = "recursion|nested|nesting|deep"
RUN = ["run", "Go."]

Case = tuple[str, Callable[[], None]]


class Failed(Exception):
    pass


def expect(pattern: str, text: str) -> None:
    if not re.search(pattern, text):
        raise Failed(f"expected /{pattern}/ in {text[-400:]!r}")


@dataclass
class Lab:
    """The binary, its server, and the large files, each made when a case first needs it."""

    binary: Path
    root: Path
    seconds: float
    gigabytes: float

    @cached_property
    def server(self) -> common.Server:
        return common.Server(lambda _: {})

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def large(self, piece: bytes, gigabytes: float) -> Path:
        path, block = self.folder() / "big.log", piece * (1_000_000 // len(piece))
        with path.open("wb") as file:
            file.writelines(itertools.repeat(block, int(gigabytes * 1000)))
            file.write(b"needle\n")
        return path

    @cached_property
    def log(self) -> Path:
        return self.large(b"step 1 of the solver went well" + b"." * 169 + b"\n", self.gigabytes)

    @cached_property
    def line(self) -> Path:
        return self.large(b"word ", self.gigabytes / 5)

    @cached_property
    def crowd(self) -> Path:
        folder = self.folder()
        for number in range(500_000):
            os.mknod(folder / f"{number}.txt")
        return folder

    @cached_property
    def fifo(self) -> Path:
        os.mkfifo(path := self.folder() / "big.log")
        return path

    @cached_property
    def device(self) -> Path:
        (path := self.folder() / "big.log").symlink_to("/dev/zero")
        return path

    @cached_property
    def nested(self) -> Path:
        (path := self.folder() / "big.log").write_text(DEEP_OBJECT)
        return path

    def run(
        self,
        args: Sequence[str],
        cwd: Path | None = None,
        home: Path | None = None,
        prefix: Sequence[str] = (),
    ) -> str:
        """What it printed, and then `exit N`. A crash, a hang or a want of memory fails."""
        command = [*prefix, "prlimit", f"--data={MEMORY_CAP}", str(self.binary), *args]
        env = self.server.environment(home or self.folder())
        env |= {"CARAVAN_PROVIDER_RETRY": "off", "TMPDIR": str(self.folder())}
        with tempfile.TemporaryFile(dir=self.root) as out:
            child = subprocess.Popen(
                command, cwd=cwd or self.folder(), env=env, stdin=subprocess.DEVNULL,
                stdout=out, stderr=out, start_new_session=True,
            )  # fmt: skip
            try:
                code = child.wait(self.seconds)
            except subprocess.TimeoutExpired:
                raise Failed(f"still running after {self.seconds:g} s") from None
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
                    child.wait()
            out.seek(max(0, out.seek(0, os.SEEK_END) - 100_000))
            text = f"{out.read().decode(errors='replace')}exit {code}"
        if code not in (0, 1, 2) or "panicked" in text or "out of memory" in text:
            raise Failed(f"crashed: {text[-400:]!r}")
        return text

    def script(self, *replies: Json) -> list[bytes]:
        """Has the model give these, and then finish. The list fills with its requests."""
        requests: list[bytes] = []

        def answer(body: bytes) -> Json:
            requests.append(body)
            turn = len(requests) - 1
            return replies[turn] if turn < len(replies) else common.call(turn, "finish", {})

        self.server.answer = answer
        return requests

    def command(self, args: Sequence[str], pattern: str, cwd: Path | None = None, home: Path | None = None) -> None:
        self.script()
        expect(pattern, self.run(args, cwd, home))

    def tool(self, name: str, arguments: Json | str, pattern: str, cwd: Path | None = None) -> None:
        """The model gets a result that matches, and the run goes on to its end."""
        reply = common.call(0, name, {})
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = text
        requests = self.script(reply)
        expect("exit 0$", self.run(RUN, cwd))
        messages = json.loads(requests[-1])["messages"]
        expect(pattern, "".join(message["content"] for message in messages if message["role"] == "tool"))


def files(lab: Lab) -> Iterator[Case]:
    """Each odd file, given to each tool and flag that takes a path."""
    large = "limit|too large"
    tools: list[tuple[str, Json, str, str]] = [  # What is expected of the log, and of the line.
        ("read_file", {}, "1.*step 1", "word"),
        ("read_file", {"offset": -1}, "needle", "word"),
        ("grep", {"pattern": "needle"}, "needle", "64 MB"),
        ("patch", {"old": "needle", "new": "pin"}, large, large),
        ("sed", {"pattern": "needle", "replacement": "pin"}, large, large),
        ("write_file", {"content": "x"}, large, large),
        ("lisp", {"program": "(len data)"}, large, large),
    ]
    flags = [
        [*RUN, "--image"], [*RUN, "--output-schema"], [*RUN, "--checkpoint"], [*RUN, "--mcp-config"],
        ["complete", "Go.", "--output-schema"], ["eval", "--tasks"], ["batch", "--out", "out"],
    ]  # fmt: skip

    def tool(kind: str, name: str, arguments: Json, pattern: str) -> None:
        lab.tool(name, {"path": "big.log", **arguments}, pattern, getattr(lab, kind).parent)

    def flag(kind: str, args: list[str]) -> None:
        pattern = f"(?s)({large}|{SPECIAL}|{NESTED}|line 1|picture).*exit [12]$"
        lab.command([*args, str(getattr(lab, kind))], pattern)

    def planted(kind: str, name: str, check: Callable[[Path], None]) -> None:
        (path := (folder := lab.folder()) / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "a.txt").write_text("needle\n")
        os.link(getattr(lab, kind), path, follow_symlinks=False)
        check(folder)

    def refused_home(home: Path) -> None:
        lab.command(RUN, "(?s)config.toml.*exit 2$", home=home)

    for kind in ["log", "line", "fifo", "device"]:
        for name, arguments, of_log, of_line in tools:
            pattern = {"log": of_log, "line": of_line}.get(kind, f"{SPECIAL}|outside|approval")
            yield f"{kind}: {name} {json.dumps(arguments)}", partial(tool, kind, name, arguments, pattern)
        yield f"{kind}: stat", partial(tool, kind, "stat", {}, '"size"')
        search = partial(lab.tool, "grep", {"pattern": "needle", "glob": "a.txt"}, "a.txt:1|ignore")
        for name in [".gitignore", "sub/.ignore", ".git/info/exclude"]:
            yield f"{kind}: as {name}", partial(planted, kind, name, search)
        for name in ["AGENTS.md", ".agents/skills/a/SKILL.md"]:
            yield f"{kind}: as {name}", partial(planted, kind, name, partial(lab.command, RUN, "(?s)skipped.*exit 0$"))
    for kind in ["log", "line", "fifo", "device", "nested"]:
        yield f"{kind}: as the config", partial(planted, kind, ".caravan/config.toml", refused_home)
        for args in flags:
            # Tasks and schemas may come from a pipe, so these rightly wait for a writer.
            if kind == "fifo" and args[-1] in ("out", "--output-schema"):
                continue
            yield f"{kind}: {' '.join(args)}", partial(flag, kind, args)


def crowd(lab: Lab) -> Iterator[Case]:
    def tool(name: str, arguments: Json, pattern: str) -> None:
        lab.tool(name, arguments, pattern, lab.crowd)

    for name, arguments, pattern in [
        ("ls", {}, "of 500000 entries"),
        ("glob", {"pattern": "**/*.txt"}, "first 1000"),
        ("grep", {"pattern": "needle"}, "No matches in 500000 files"),
        ("read_file", {"path": "missing.txt"}, "missing.txt"),
        ("bash", {"command": "ls -U"}, "omitted"),
    ]:
        yield f"crowd: {name}", partial(tool, name, arguments, pattern)
    yield "crowd: prompt", lambda: lab.command(["prompt"], "exit 0$", lab.crowd)
    yield "crowd: skills", lambda: lab.command([*RUN, "--skills-dirs", str(lab.crowd)], "exit 0$")


def floods(lab: Lab) -> Iterator[Case]:
    """Commands and servers that do not stop."""
    for command in ["yes", "cat /dev/zero", "cat /dev/urandom"]:
        arguments = {"command": f"timeout 2 {command}"}
        yield f"flood: {command}", partial(lab.tool, "bash", arguments, "omitted")
    yield "flood: yes, until --max-time", partial(endless_command, lab)

    def reply(args: list[str], start: str, piece: str, times: int, pattern: str) -> None:
        def answer(_: bytes) -> Iterable[bytes]:
            return itertools.chain([start.encode()], itertools.repeat(piece.encode(), times))

        lab.server.answer = answer
        expect(f"(?s)({pattern}).*exit 1$", lab.run(args))

    event = f"data: {json.dumps({'choices': [{'delta': {'content': 'word ' * 2000}}]})}\n\n"
    opening = '{"choices":[{"message":{"content":'
    for name, *shape in [
        ("an endless stream", "", event, sys.maxsize, "64 MiB"),
        ("endless comments", "", f": {'.' * 1000}\n", sys.maxsize, "64 MiB"),
        ("a reply of 100 MB", opening + '"', "x" * 100_000, 1000, "8 MiB"),
        ("a nested reply", opening, DEEP + "}}]}", 1, NESTED),
        ("a nested event", "data: ", DEEP + "\n\n", 1, NESTED),
    ]:
        for args in [[*RUN, "--stream"], ["complete", "Go."]]:
            yield f"flood: {name} to {args[0]}", partial(reply, args, *shape)  # type: ignore[arg-type]


def endless_command(lab: Lab) -> None:
    lab.script(common.call(0, "bash", {"command": "yes"}))
    expect("(?s)limit.*exit 1$", lab.run([*RUN, "--max-time", "3s"]))


def nesting(lab: Lab) -> Iterator[Case]:
    def config(text: str) -> None:
        (path := (home := lab.folder()) / ".caravan/config.toml").parent.mkdir()
        path.write_text(text)
        for args in [RUN, ["config", "check"], ["config", "set", "max_turns", "3"], ["doctor"]]:
            lab.command(args, "exit [12]$", home=home)

    def session() -> None:
        cwd, home, args = lab.folder(), lab.folder(), [*RUN, "--session", "s"]
        lab.command(args, "exit 0$", cwd, home)
        with next(home.rglob("events.jsonl")).open("a") as log:
            log.write(f'{DEEP}\n{{"v":1,"entry":{DEEP_OBJECT}}}\n')
        for again in [["sessions"], ["sessions", "show"], ["sessions", "export"], args]:
            lab.command(again, "exit 0$", cwd, home)

    def text(reply: str) -> None:
        lab.script(common.say(reply))
        expect("exit 0$", lab.run(RUN))

    yield "nested: arguments", partial(lab.tool, "ls", DEEP_OBJECT, NESTED)
    yield "nested: lisp data", lambda: lab.tool("lisp", {"program": "1", "path": "big.log"}, NESTED, lab.nested.parent)
    yield "nested: lisp program", partial(lab.tool, "lisp", {"program": "(" * 100_000}, NESTED)
    yield "nested: glob", partial(lab.tool, "glob", {"pattern": "{a," * 50_000 + "}" * 50_000}, f"{NESTED}|long")
    yield "nested: grep", partial(lab.tool, "grep", {"pattern": "(" * 50_000 + ")" * 50_000}, "not a valid")
    yield "nested: grep's glob", partial(
        lab.tool, "grep", {"pattern": "a", "glob": "{a," * 50_000 + "}" * 50_000}, f"{NESTED}|long"
    )
    yield "nested: bash", partial(lab.tool, "bash", {"command": "(" * 100_000}, ".")
    yield "nested: a call as text", partial(text, f'<tool_call>{{"name":"ls","arguments":{DEEP}}}</tool_call>')
    yield "nested: config values", partial(config, f"allow = {DEEP}")
    yield "nested: config keys", partial(config, "a." * 100_000 + "a = 1")
    yield "nested: session log", session


def homes(lab: Lab) -> Iterator[Case]:
    def mounted(script: str, args: list[str], pattern: str, *replies: Json) -> None:
        lab.script(*replies)
        prefix = ["unshare", "-rm", "sh", "-c", f'{script} && exec "$@"', "sh"]
        expect(pattern, lab.run(args, prefix=prefix))

    def full(place: str) -> str:
        return f'mount -t tmpfs -o size=64k none "{place}" && cd "$PWD" && head -c 65536 /dev/zero >"{place}/fill"'

    for name, script, cause in [
        ("full", full("$HOME"), "No space left"),
        ("read-only", 'mount -t tmpfs -o ro none "$HOME"', "Read-only"),
    ]:
        for args in [RUN, ["config", "set", "max_turns", "3"], ["--input", "Go."]]:
            yield f"home: {name}: {args[0]}", partial(mounted, script, args, f"(?s){cause}.*exit [12]$")
        for args in [["sessions"], ["prompt"], ["config", "show"]]:
            yield f"home: {name}: {args[0]} {args[-1]}", partial(mounted, script, args, "exit 0$")
    yield "home: missing", partial(mounted, 'rmdir "$HOME"', RUN, "exit 0$")
    write = common.call(0, "write_file", {"path": "a", "content": "a"})
    yield "disk: a full workspace", partial(mounted, full("$PWD"), RUN, "(?s)No space left.*exit 0$", write)
    count = common.call(0, "bash", {"command": "seq 100000"})
    yield "disk: a full TMPDIR", partial(mounted, full("$TMPDIR"), RUN, "exit 0$|No space left", count)
    yield "home: shared by 50 runs", partial(shared_runs, lab)
    yield "home: shared by 50 edits of the config", partial(shared_config, lab)


def at_once(lab: Lab, commands: list[list[str]], cwd: Path, home: Path) -> None:
    with ThreadPoolExecutor(len(commands)) as pool:
        for text in pool.map(partial(lab.run, cwd=cwd, home=home), commands):
            expect("exit 0$", text)


def shared_runs(lab: Lab) -> None:
    def answer(body: bytes) -> Json:
        if b"call_0000" in body:
            return common.call(1, "finish", {})
        return common.call(0, "write_file", {"path": os.urandom(8).hex(), "content": "a"})

    cwd, home = lab.folder(), lab.folder()
    lab.server.answer = answer
    at_once(lab, [RUN] * 50, cwd, home)
    expect("^50 files, 50 logs$", f"{len(os.listdir(cwd))} files, {len(list(home.rglob('events.jsonl')))} logs")


def shared_config(lab: Lab) -> None:
    home = lab.folder()
    edits = [["config", "set", f"capabilities.m{number}.context_window", "9000"] for number in range(50)]
    at_once(lab, edits, lab.folder(), home)
    expect("^50 saved$", f"{(home / '.caravan/config.toml').read_text().count('9000')} saved")


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--seconds", type=float, default=60, help="the cap on each process (60)")
    parser.add_argument("--gigabytes", type=float, default=5, help="the size of the log (5)")
    args = parser.parse_intermixed_args()
    passed = failed = 0
    with tempfile.TemporaryDirectory() as root:
        lab = Lab(args.binary, Path(root), args.seconds, args.gigabytes)
        for name, check in itertools.chain(*(group(lab) for group in [files, crowd, floods, nesting, homes])):
            if args.only and not any(part in name for part in args.only):
                continue
            start = time.monotonic()
            try:
                check()
                verdict, why, passed = "pass", "", passed + 1
            except Failed as failure:
                verdict, why, failed = "FAIL", f": {failure}", failed + 1
            print(f"{verdict} {time.monotonic() - start:5.1f} s  {name}{why}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
