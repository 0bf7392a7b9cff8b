#!/bin/sh
# Builds the first Rust example of a page as a crate of its own, with the dependencies that
# docs/library.md lists: this repository's last commit, by a git URL.
#
# Usage: check-embedding.sh [PAGE]. The default is the README. The embedded model is left out.
set -eu

root=$(cd "$(dirname -- "$0")/.." && pwd -P)
first_block() {
    awk -v fence="\`\`\`$1" 'index($0, fence) == 1 { inside = 1; next } inside && /^```/ { exit } inside' "$2"
}
crate=$(mktemp -d)
trap 'rm -rf "$crate"' EXIT
mkdir "$crate/src"
first_block rust "${1:-$root/README.md}" >"$crate/src/main.rs"
{
    printf '[package]\nname = "outside"\nedition = "2024"\n\n[profile.dev]\ndebug = false\n\n'
    first_block toml "$root/docs/library.md" |
        sed "s|\"GIT_URL\"|\"file://$root\", rev = \"$(git -C "$root" rev-parse HEAD)\", default-features = false|"
} >"$crate/Cargo.toml"
# The locked versions, so that what the workspace has compiled is used again.
cp "$root/Cargo.lock" "$crate"
cargo build --manifest-path "$crate/Cargo.toml" --target-dir "${CARGO_TARGET_DIR:-$root/target}"
