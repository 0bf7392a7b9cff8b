#!/bin/sh
# Fails if the library's API breaks that of the last commit which changed crates/caravan/api-baseline.txt.
# It needs cargo-semver-checks, and the repository's history.
set -eu

cd "$(dirname -- "$0")/.."
if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
    echo "error: a shallow clone may lack the baseline: run git fetch --unshallow" >&2
    exit 1
fi
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Only rustdoc gets RUSTC_BOOTSTRAP, since build scripts that saw it would have everything rebuilt.
cat >"$work/rustdoc" <<'WRAPPER'
#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
WRAPPER
chmod +x "$work/rustdoc"
describe() {
    RUSTDOC="$work/rustdoc" \
        RUSTDOCFLAGS="-Zunstable-options --output-format=json --document-private-items --document-hidden-items --cap-lints=allow" \
        cargo doc --quiet --workspace --no-deps --features caravan/redis --locked --manifest-path "$1/Cargo.toml"
    mkdir "$work/$2"
    mv "$CARGO_TARGET_DIR"/doc/caravan*.json "$work/$2"
}

mkdir "$work/source"
git archive "$(git log -1 --format=%H -- crates/caravan/api-baseline.txt)" | tar -xm -C "$work/source"
# At the same paths within their workspace, cargo would take the old crates for the current ones.
mv "$work/source/crates" "$work/source/baseline"
sed -i.old 's|"crates/|"baseline/|' "$work/source/Cargo.toml"
describe "$work/source" old
describe . new
for crate in caravan caravan_slip; do
    cargo semver-checks --release-type minor \
        --baseline-rustdoc "$work/old/$crate.json" --current-rustdoc "$work/new/$crate.json"
done
