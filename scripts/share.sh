#!/bin/sh
# Writes the completions and man pages of BINARY where shells and man look: scripts/share.sh BINARY DIR
set -eu

binary=$1 share=$2
mkdir -p "$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
"$binary" completions bash >"$share/bash-completion/completions/caravan"
"$binary" completions zsh >"$share/zsh/site-functions/_caravan"
"$binary" completions fish >"$share/fish/vendor_completions.d/caravan.fish"
"$binary" man "$share/man/man1"
