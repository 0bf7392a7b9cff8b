# shellcheck shell=sh
# Source this to get what building Caravan needs, without root: . scripts/build-env.sh
#
# What is installed already is used. What is missing goes into the user's cache, and
# nothing outside it changes. With CARAVAN_EMBEDDED=0 only Rust and a C compiler are needed.

caravan_tools=${XDG_CACHE_HOME:-$HOME/.cache}/caravan/build-tools
caravan_rust=1.95

caravan_fail() {
    printf 'error: %s\n' "$*" >&2
    return 1
}

caravan_has() {
    command -v "$1" >/dev/null 2>&1
}

# Whether `PROGRAM --version` names at least MAJOR.MINOR.
caravan_is_recent() {
    "$1" --version 2>/dev/null | awk -v least="$2" '
        NR == 1 && match($0, /[0-9]+\.[0-9]+/) {
            split(substr($0, RSTART, RLENGTH), has, "."); split(least, want, ".")
            recent = has[1] * 1000 + has[2] >= want[1] * 1000 + want[2]
        }
        END { exit !recent }'
}

caravan_find_rust() {
    caravan_is_recent rustc $caravan_rust && caravan_is_recent cargo $caravan_rust && return
    for caravan_dir in "${CARGO_HOME:-$HOME/.cargo}/bin" "$caravan_tools"/rustup/toolchains/*/bin; do
        if caravan_is_recent "$caravan_dir/rustc" $caravan_rust; then
            export PATH="$caravan_dir:$PATH"
            return
        fi
    done
    return 1
}

caravan_install_rust() (
    url=${RUSTUP_UPDATE_ROOT:-https://static.rust-lang.org/rustup}/rustup-init.sh
    echo "Installing Rust $caravan_rust into $caravan_tools" >&2
    if caravan_has curl; then
        script=$(curl -fsSL --connect-timeout 20 --retry 2 "$url")
    else
        script=$(wget -q -T 20 -t 3 -O - "$url")
    fi || exit
    RUSTUP_HOME=$caravan_tools/rustup CARGO_HOME=$caravan_tools/cargo RUSTUP_INIT_SKIP_PATH_CHECK=yes \
        sh -c "$script" rustup-init -y --no-modify-path --profile minimal --default-toolchain $caravan_rust >&2
)

# Runs pip. Debian's Python comes without it, and then it runs from its own wheel.
caravan_pip() (
    if ! python3 -m pip --version >/dev/null 2>&1; then
        export PYTHONPATH="$caravan_tools/pip-24.0-py3-none-any.whl"
        [ -f "$PYTHONPATH" ] || python3 - "$PYTHONPATH" <<'PYTHON' || exit
import hashlib, html, os, re, sys
from urllib.parse import urljoin
from urllib.request import urlopen

path = sys.argv[1]
try:
    index = urlopen(os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/", timeout=60)
    link = re.findall('href="([^"]*/' + re.escape(os.path.basename(path)) + '[^"]*)"', index.read().decode())[0]
    wheel = urlopen(urljoin(index.url, html.unescape(link)), timeout=60).read()
except (OSError, IndexError) as error:
    sys.exit("cannot download pip: %s" % error)
if hashlib.sha256(wheel).hexdigest() != "ba0d021a166865d2265246961bec0152ff124de910c5cc39f1156ce3fa7c69dc":
    sys.exit("the download of pip is damaged")
with open(path + ".part", "wb") as part:
    part.write(wheel)
os.replace(path + ".part", path)
PYTHON
    fi
    python3 -m pip "$@"
)

# Installs wheels into DIRECTORY, whatever the user has told pip to do.
caravan_pip_into() (
    export PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
    caravan_pip install --quiet --no-cache-dir --no-warn-conflicts --only-binary :all: --target "$@" >&2
)

# Installs the wheel PACKAGE, of which DIRECTORY is kept. It appears whole or not at all.
caravan_install_wheel() (
    caravan_has python3 || exit
    echo "Installing $1 into $caravan_tools" >&2
    mkdir -p "$caravan_tools/python" && staging=$(mktemp -d "$caravan_tools/staging.XXXXXX") || exit
    trap 'rm -rf "$staging"' EXIT
    caravan_pip_into "$staging" "$1" &&
        rm -rf "${caravan_tools:?}/python/$2" && mv "$staging/$2" "$caravan_tools/python/$2"
)

caravan_find_cmake() {
    # Ours comes before the system's, since a change of cmake would rebuild the engine.
    for caravan_program in "${CMAKE:-}" "$caravan_tools/python/cmake/data/bin/cmake" "$(command -v cmake)"; do
        if caravan_is_recent "$caravan_program" 3.14; then
            export CMAKE="$caravan_program"
            return
        fi
    done
    return 1
}

caravan_find_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] && return
    for caravan_dir in "$caravan_tools/python/clang/native" "$(llvm-config --libdir 2>/dev/null)" \
        /usr/lib/llvm-*/lib /usr/lib64 /usr/lib /Library/Developer/CommandLineTools/usr/lib; do
        for caravan_file in "$caravan_dir"/libclang.so* "$caravan_dir"/libclang-[0-9]*.so* "$caravan_dir"/libclang.dylib; do
            if [ -f "$caravan_file" ]; then
                export LIBCLANG_PATH="$caravan_dir"
                return
            fi
        done
    done
    return 1
}

caravan_build_env() {
    caravan_advice="load a compiler module (module load gcc), or install one (conda install cxx-compiler make)"
    caravan_has "${CC:-cc}" || caravan_has cc || caravan_fail "there is no C compiler: $caravan_advice" || return
    if [ "${CARAVAN_EMBEDDED:-1}" != 0 ]; then
        caravan_advice="$caravan_advice, or use install.sh --no-embedded"
        caravan_has "${CXX:-c++}" || caravan_has c++ ||
            caravan_fail "there is no C++ compiler: $caravan_advice" || return
        caravan_has make || caravan_has gmake || [ -n "${CMAKE_GENERATOR:-}" ] ||
            caravan_fail "there is no make: $caravan_advice" || return
    fi

    caravan_find_rust || { caravan_install_rust && caravan_find_rust; } ||
        caravan_fail "cannot get Rust $caravan_rust: check the network and curl, or see https://rustup.rs" || return
    [ "${CARAVAN_EMBEDDED:-1}" != 0 ] || return 0

    caravan_advice="it comes from PyPI, which needs python3 and a network"
    caravan_find_cmake || { caravan_install_wheel cmake cmake && caravan_find_cmake; } ||
        caravan_fail "cannot get cmake 3.14 or later: $caravan_advice; or set CMAKE" || return
    caravan_find_libclang || { caravan_install_wheel libclang clang && caravan_find_libclang; } ||
        caravan_fail "cannot get libclang: $caravan_advice; or set LIBCLANG_PATH" || return
    # libclang alone has no stddef.h, so it borrows the compiler's.
    export BINDGEN_EXTRA_CLANG_ARGS="${BINDGEN_EXTRA_CLANG_ARGS:--I$(${CC:-cc} -print-file-name=include)}"
}

caravan_build_env
