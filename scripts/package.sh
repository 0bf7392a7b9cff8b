#!/bin/sh
# Builds the release archive and its checksum, without root. For a release:
#
#   scripts/package.sh
set -eu

# The oldest glibc that a release runs on: RHEL 8's, and so that of many clusters.
glibc=2.28
zig_wheels="cargo-zigbuild==0.24.1 ziglang==0.17.1"

usage() {
    cat <<TEXT
Usage: scripts/package.sh [--profile NAME | --binary FILE] [--out DIR]

  --profile NAME  Build for glibc $glibc with this cargo profile (default: release)
  --binary FILE   Pack this binary, and build nothing
  --out DIR       Where the archive goes (default: target/dist)
TEXT
}

fail() {
    printf 'error: %s\n' "$2" >&2
    exit "$1"
}

# Zig brings a compiler, the stubs of an old glibc, and a C++ library that it links in.
build() {
    zig=$caravan_tools/zig
    if [ "$(cat "$zig/installed" 2>/dev/null)" != "$zig_wheels" ]; then
        echo "Installing $zig_wheels into $zig" >&2
        rm -rf "$zig" && mkdir -p "$zig"
        # shellcheck disable=SC2086 # The list is split into words on purpose.
        caravan_pip_into "$zig" $zig_wheels || fail 1 "cannot get $zig_wheels from PyPI"
        echo "$zig_wheels" >"$zig/installed"
    fi
    export PATH="$zig/bin:$PATH" CARGO_ZIGBUILD_ZIG_COMMAND="$zig/ziglang/zig"
    # To cmake this is a cross build, in which llama.cpp would use no vector instructions at all.
    [ "$arch" != x86_64 ] || export GGML_SSE42=ON GGML_AVX=ON GGML_AVX2=ON GGML_BMI2=ON GGML_FMA=ON GGML_F16C=ON
    cargo zigbuild --locked --package caravan-cli --profile "$profile" --target "$triple.$glibc" --target-dir "$target"
    [ "$profile" != dev ] || profile=debug
    binary=$target/$triple/$profile/caravan
}

profile=release binary='' out='' given=''
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit ;;
    --profile | --binary | --out) [ -n "${2:-}" ] || fail 2 "$1 needs a value" ;;
    *) fail 2 "unknown argument $1; see scripts/package.sh --help" ;;
    esac
    case $1 in
    --profile) profile=$2 ;;
    --binary) given=1 binary=$(realpath -e -- "$2") || fail 2 "there is no file $2" ;;
    --out) out=$(realpath -m -- "$2") ;;
    esac
    shift 2
done

cd "$(dirname -- "$0")/.."
command -v readelf >/dev/null || fail 1 "there is no readelf: install binutils"
# shellcheck source=scripts/build-env.sh
. ./scripts/build-env.sh
arch=$(uname -m)
triple=$arch-unknown-linux-gnu
target=$(realpath -m -- "${CARGO_TARGET_DIR:-target}")
[ -n "$given" ] || build

floor=$(readelf --version-info --wide "$binary" | sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort -V | tail -n 1)
libraries=$(readelf --dynamic --wide "$binary" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | paste -sd ' ')
echo "The binary needs glibc ${floor:-of no version}, and loads: $libraries" >&2
if [ -z "$given" ]; then
    printf '%s\n' "$floor" "$glibc" | sort -VC || fail 1 "a release may need no glibc newer than $glibc"
    case $libraries in
    *c++* | *omp*) fail 1 "a release may load no C++ or OpenMP library" ;;
    esac
fi

version=$("$binary" --version)
name=caravan-${version#caravan }-$arch-linux
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
trap 'exit 130' HUP INT TERM
umask 022
root=$staging/$name
install -D -m 755 "$binary" "$root/bin/caravan"
sh scripts/share.sh "$binary" "$root/share"
mkdir -p "$root/share/doc/caravan"
cp -R README.md docs LICENSE-APACHE LICENSE-MIT "$root/share/doc/caravan"
python3 scripts/licences.py "$triple" >"$root/share/doc/caravan/THIRD-PARTY-LICENSES"

out=${out:-$target/dist}
mkdir -p "$out"
tar -C "$staging" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go+rX,go-w -czf "$out/$name.tar.gz" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
