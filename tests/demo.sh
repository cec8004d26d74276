#!/bin/bash
# Forks a running program four ways, and shows what that cost. Needs `tine` on PATH.
set -euo pipefail

readonly LABEL=made-by=tine-demo

say() {
    printf '\n== %s\n' "$*"
}

# Shows a command, runs it, and says how long it took.
timed() {
    local start=${EPOCHREALTIME/[.,]/}
    echo "\$ $*"
    "$@"
    echo "  ($(((${EPOCHREALTIME/[.,]/} - start) / 1000)) ms)"
}

# tell VM [WORD]: gives the program a word, and prints all that it has been given.
tell() {
    printf '%s remembers: ' "$1"
    tine exec "$1" -- sh -c "echo ${2:-} > /run/in; cat /run/out"
}

clean_up() {
    tine rm --force --snapshots --label $LABEL >/dev/null
}

finish() {
    clean_up
    $engine_was_running || tine engine stop
}

engine_was_running=true
tine engine status >/dev/null 2>&1 || engine_was_running=false
trap finish EXIT
clean_up

say "Start a VM. The first time, this builds and boots Debian, which takes a few minutes."
timed tine create --name demo --label $LABEL

say "Start a program that keeps a list of words in its memory, and nowhere else."
tine exec demo -- mkfifo /run/in /run/out
# shellcheck disable=SC2016 # the guest's shell expands these
tine exec demo -d -- bash -c \
    'while :; do read -r word < /run/in; words+=($word); echo "${words[*]}" > /run/out; done' \
    >/dev/null
tell demo start

say "Fork it four ways while it runs."
timed tine fork demo -n 4

say "Each branch has the program, and goes its own way."
tell demo-1 north
tell demo-2 east
tell demo-3 south
tell demo-4 west
tell demo

say "Suspend one. It has no process, and lives only in the store."
timed tine suspend demo-2
tine ls --label $LABEL

say "Resume it."
timed tine resume demo-2
tell demo-2 onwards

say "The lineage, with what each snapshot added to the store and how long it paused the guest."
timed tine snapshot demo-2 --name demo-end
tine tree "$(tine inspect demo | sed -n 's/.*"snapshot": "\(.*\)".*/\1/p')"
