# shellcheck shell=bash
# cargo-semver-checks, which no package of Debian or conda-forge has. Unoptimised, it builds far sooner.

semver_checks=${XDG_CACHE_HOME:-$HOME/.cache}/caravan/ci/semver-checks
if ! command -v cargo-semver-checks >/dev/null; then
    export PATH="$PATH:$semver_checks/bin"
    CARGO_INCREMENTAL=0 cargo install --quiet --locked --debug --root "$semver_checks" cargo-semver-checks@0.51.0 \
        --config 'profile.dev.package."*".opt-level=0' --config profile.dev.debug=false
fi
