#!/bin/bash
# Fails unless this guest has the memory that it should, and a disk that gives back what it takes.
set -eu

[[ -e /run/bench-mark && ! -e /run/bench-stray ]] || {
    echo "the guest's memory is from another moment" >&2
    exit 1
}
/opt/bench/blocks write /opt/bench/check 1 "$1"
exec /opt/bench/blocks read /opt/bench/check 1 "$1"
