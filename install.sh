#!/bin/sh
# Installs or upgrades Caravan without root, from a release archive or from source.
#
# Nothing runs before the last line, so a download that is cut short does nothing.
set -eu

usage() {
    cat <<'TEXT'
Usage: install.sh [--prefix DIR] --archive PATH_OR_URL [--sha256 HEX]
       install.sh [--prefix DIR] [--features LIST] [--no-embedded]

  --prefix DIR     Install as DIR/bin/caravan (default: ~/.local)
  --archive FROM   Install this release archive, and build nothing (or set CARAVAN_ARCHIVE)
  --sha256 HEX     The archive's checksum (default: read from FROM.sha256)
  --features LIST  Build the engine for a GPU: cuda, vulkan or metal
  --no-embedded    Leave the engine out; the build then needs no C++ compiler

With no archive, the source is the git repository that CARAVAN_REPO names, or else this checkout.
TEXT
}

fail() {
    printf 'error: %s\n' "$2" >&2
    exit "$1"
}

is_checkout() {
    [ -f "$1/crates/caravan-cli/Cargo.toml" ]
}

absolute() {
    case $1 in
    /*) printf '%s\n' "$1" ;;
    \~ | \~/*) printf '%s\n' "$HOME${1#\~}" ;;
    *) printf '%s\n' "$PWD/$1" ;;
    esac
}

# Prints a file, or what a URL holds.
fetch() {
    case $1 in
    *://*)
        if command -v curl >/dev/null; then
            curl -fsSL --connect-timeout 20 --retry 2 -- "$1"
        else
            wget -q -T 20 -t 3 -O - -- "$1"
        fi
        ;;
    *) cat "$(absolute "$1")" ;;
    esac
}

# Each of these two leaves `binary` set, and the completions and man pages in $scratch/share.
unpack() {
    fetch "$archive" >"$scratch/archive" || fail 1 "cannot read $archive"
    [ -n "$sha256" ] || sha256=$(fetch "$archive.sha256") ||
        fail 1 "cannot read $archive.sha256; give the archive's checksum with --sha256"
    expected=$(echo "$sha256" | awk '{ print tolower(substr($1, 1, 64)); exit }')
    actual=$(sha256sum <"$scratch/archive")
    [ "${actual%% *}" = "$expected" ] ||
        fail 1 "the checksum of $archive is ${actual%% *}, not $expected, and nothing was installed"
    binary=$scratch/bin/caravan
    { tar -C "$scratch" --strip-components=1 -xzof "$scratch/archive" && [ -f "$binary" ] && [ -d "$scratch/share" ]; } ||
        fail 1 "$archive is not a release archive of Caravan"
}

build() {
    if [ -n "${CARAVAN_REPO:-}" ]; then
        source=$scratch/source
        git clone --quiet -- "$CARAVAN_REPO" "$source" || fail 1 "cannot clone CARAVAN_REPO with git"
        is_checkout "$source" || fail 1 "CARAVAN_REPO is not a repository of Caravan"
        # Kept, so that an upgrade does not build the engine again.
        target=${XDG_CACHE_HOME:-$HOME/.cache}/caravan/build
    else
        source=$(absolute "$(dirname -- "$0")")
        is_checkout "$source" || source=$PWD
        is_checkout "$source" ||
            fail 2 "give a release with --archive, run this in a checkout of Caravan, or set CARAVAN_REPO to its git URL"
        target=$source/target
    fi
    target=$(absolute "${CARGO_TARGET_DIR:-$target}")

    cd "$source"
    # shellcheck source=scripts/build-env.sh
    . ./scripts/build-env.sh
    set -- --release --locked --package caravan-cli --target-dir "$target"
    [ "$CARAVAN_EMBEDDED" = 1 ] || set -- "$@" --no-default-features
    [ -z "$features" ] || set -- "$@" --features "$features"
    echo "Building Caravan; the first build takes several minutes" >&2
    cargo build "$@" || fail 1 "the build failed, and nothing was installed"
    binary=$target/release/caravan
    sh scripts/share.sh "$binary" "$scratch/share" || fail 1 "the new binary does not run, and nothing was installed"
}

main() {
    prefix=$HOME/.local archive=${CARAVAN_ARCHIVE:-} sha256='' features='' CARAVAN_EMBEDDED=1 scratch='' staged=''
    while [ $# -gt 0 ]; do
        case $1 in
        --prefix=* | --archive=* | --sha256=* | --features=*) option=${1%%=*} value=${1#*=} ;;
        --prefix | --archive | --sha256 | --features)
            option=$1 value=${2:-}
            [ $# -lt 2 ] || shift
            ;;
        --no-embedded) option=$1 value=0 ;;
        -h | --help) usage && exit ;;
        *) fail 2 "unknown argument $1; see install.sh --help" ;;
        esac
        [ -n "$value" ] || fail 2 "$option needs a value"
        case $option in
        --prefix) prefix=$value ;;
        --archive) archive=$value ;;
        --sha256) sha256=$value ;;
        --features) features=$value ;;
        --no-embedded) CARAVAN_EMBEDDED=$value ;;
        esac
        shift
    done
    if [ -z "$archive" ]; then
        [ -z "$sha256" ] || fail 2 "--sha256 needs --archive"
    elif [ -n "$features" ] || [ "$CARAVAN_EMBEDDED" = 0 ]; then
        fail 2 "--features and --no-embedded are for a build from source, not for an archive"
    fi

    prefix=$(absolute "$prefix")
    bin=${prefix%/}/bin share=${prefix%/}/share
    trap 'rm -rf "$scratch" "$staged"' EXIT
    trap 'exit 130' HUP INT TERM
    # Found out now, not after minutes of building.
    { mkdir -p "$bin" && staged=$(mktemp "$bin/.caravan.XXXXXX"); } ||
        fail 1 "cannot write to $bin; choose another place with --prefix"
    scratch=$(mktemp -d)
    if [ -n "$archive" ]; then unpack; else build; fi

    # A rename leaves a running caravan alone, and never shows half a file.
    cp "$binary" "$staged"
    chmod 755 "$staged"
    version=$("$staged" --version) ||
        fail 1 "the new binary does not run here, and nothing was installed${archive:+; build from source instead}"
    mv -f "$staged" "$bin/caravan"
    { mkdir -p "$share" && rm -rf "$share/doc/caravan" && cp -R "$scratch/share/." "$share"; } ||
        echo "warning: cannot put the completions and man pages in $share" >&2
    echo "Installed $version as $bin/caravan" >&2
    case :$PATH: in
    *:"$bin":* | *:"$bin"/:*) ;;
    *) echo "$bin is not on your PATH. Add this to your shell's profile: export PATH=\"$bin:\$PATH\"" >&2 ;;
    esac
}

# When this script is piped in, no child may read the rest of it.
main "$@" </dev/null
