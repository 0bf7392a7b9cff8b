#!/bin/sh
# Runs each mutation test of the parsers for some seconds, with fresh seeds. Stops at the first failure.
set -eu

case ${1-} in '' | *[!0-9]*)
    echo "usage: scripts/fuzz.sh SECONDS [THE LIBRARY'S TEST BINARY]" >&2
    exit 2
    ;;
esac
seconds=$1
binary=${2-}
if [ -z "$binary" ]; then
    cd "$(dirname -- "$0")/.."
    binary=$(scripts/test.sh --lib --no-run --message-format json |
        sed -n '/caravan\/src\/lib.rs"/s/.*"executable":"\([^"]*\)".*/\1/p')
fi
tests=$("$binary" --list ::mutated_ | sed -n 's/: test$//p')
: "${tests:?found no mutation tests}"

export PROPTEST_CASES=2000 PROPTEST_RNG_SEED
for test in $tests; do
    end=$(($(date +%s) + seconds))
    cases=0
    while [ "$cases" -eq 0 ] || [ "$(date +%s)" -lt "$end" ]; do
        PROPTEST_RNG_SEED=$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')
        if ! output=$("$binary" --exact "$test" 2>&1); then
            printf '%s\n' "$output" | tail -n 60
            echo "FAIL; to repeat: PROPTEST_CASES=$PROPTEST_CASES PROPTEST_RNG_SEED=$PROPTEST_RNG_SEED scripts/test.sh $test"
            exit 1
        fi
        cases=$((cases + PROPTEST_CASES))
    done
    echo "pass $cases cases: $test"
done
