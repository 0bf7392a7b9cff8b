"""Prints the licences of the crates that the binary is built from: python3 scripts/licences.py TARGET_TRIPLE"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
RULE = "=" * 80
PREFACE = """\
Caravan is built from the crates below. Their licence and notice files follow the list, each text once.
It also holds Rust's standard library (MIT OR Apache-2.0) and, in a release, LLVM's C++ runtime
(Apache-2.0 WITH LLVM-exception).
"""


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


def licence_files(crate: Path) -> list[Path]:
    """Searches the whole crate, since one that wraps a C library keeps that library's licence beside it."""
    named = (path for path in crate.rglob("*") if LICENCE_FILE.match(path.name) or path.parent.name == "LICENSES")
    return sorted(path for path in named if path.is_file() and path.suffix not in (".rs", ".cmake", ".py"))


def main(triple: str) -> None:
    # Only `tree` knows the features of this one package; only `metadata` knows where the sources are.
    tree = cargo("tree", "--package=caravan-cli", "--edges=normal,no-proc-macro", "--prefix=none", "--target", triple)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version=1", "--filter-platform", triple))["packages"]
    holders: dict[str, list[str]] = defaultdict(list)
    print(PREFACE)
    for package in packages:
        if not package["source"] or (package["name"], "v" + package["version"]) not in linked:
            continue
        name, crate = f"{package['name']} {package['version']}", Path(package["manifest_path"]).parent
        files = licence_files(crate)
        if not files and not package["license"]:
            sys.exit(f"error: {name} has no licence")
        credit = "" if files else f" (ships no text; by {', '.join(package['authors']) or package['repository']})"
        print(f"{name}: {package['license'] or 'see its text'}{credit}")
        for path in files:
            text = path.read_text(encoding="utf-8", errors="replace").strip()
            holders[text].append(f"{name}: {path.relative_to(crate)}")
    for text, names in holders.items():
        print("", RULE, *names, RULE, text, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
