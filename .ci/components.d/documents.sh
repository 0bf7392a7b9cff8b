# shellcheck shell=bash
# The programs that compress logs, and nbformat, which writes and validates notebooks.

documents=${XDG_CACHE_HOME:-$HOME/.cache}/caravan/ci/documents
if ! command -v zstd >/dev/null || ! command -v xz >/dev/null || ! command -v bzip2 >/dev/null ||
    ! python3 -c 'import ensurepip' 2>/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends zstd xz-utils bzip2 python3-venv
fi
if ! "$documents/python/bin/python" -c 'import nbformat' 2>/dev/null; then
    python3 -m venv "$documents/python"
    "$documents/python/bin/pip" install --quiet nbformat==5.11.1
fi
mkdir -p "$documents/only"
printf '#!/bin/sh\nexec "%s" "$@"\n' "$documents/python/bin/python" >"$documents/only/python-with-nbformat"
chmod +x "$documents/only/python-with-nbformat"
export PATH="$PATH:$documents/only"
