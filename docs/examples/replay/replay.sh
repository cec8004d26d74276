#!/bin/sh -e
cc -static -O2 -pthread -o shop shop.c
mkfifo fifo
python3 bank.py >fifo 2>bank.log &
bank=$!
trap 'kill $bank' EXIT
read -r port <fifo

tine create --accel tcg --name web --allow "host.tine.internal:$port"
tine cp shop web:/root/shop
set -- sh -c "./shop \$(getent hosts host.tine.internal | cut -d' ' -f1) $port"
tine exec web -- "$@" >ordinary-1.out
tine exec web -- "$@" >ordinary-2.out
tine record web --name race -- "$@" >recorded.out
tine export race -o race.tine
kill $bank
trap - EXIT

export TINE_HOME="$PWD/empty-home"
tine import race.tine
for i in $(seq "${REPLAYS:-10}"); do
    tine replay race >"replay-$i.out"
    cmp recorded.out "replay-$i.out"
done
tine engine stop
