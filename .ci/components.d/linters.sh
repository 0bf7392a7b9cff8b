# shellcheck shell=bash
# The linters for shell, Python and the workflows.

linters=${XDG_CACHE_HOME:-$HOME/.cache}/caravan/ci/linters
if [ ! -x "$linters/bin/mypy" ] || [ ! -x "$linters/bin/ruff" ]; then
    python3 -m venv "$linters"
    "$linters/bin/pip" install --quiet mypy ruff
fi
[ -x "$linters/actions/bin/actionlint" ] ||
    micromamba create --quiet --yes --prefix "$linters/actions" --channel conda-forge actionlint
# Only these, so that the tests still get the system's Python.
mkdir -p "$linters/only"
ln -sf "$linters/bin/mypy" "$linters/bin/ruff" "$linters/actions/bin/actionlint" "$linters/only"
export PATH="$PATH:$linters/only"

if ! command -v shellcheck >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends shellcheck
fi
