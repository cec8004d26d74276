#!/bin/sh -e
tine create build --name maker
tine cp project maker:/src
make=$(tine exec maker -d -w /src -- make)
tine exec maker -w /src -- sh -c 'until [ -e halfway ]; do sleep 0.5; done'

forks=$(tine fork maker -n 3 --prefix half)
tine rm --force maker
for fork in $forks; do
    tine exec "$fork" -- touch /src/go
done
for fork in $forks; do
    tine proc wait "$fork" "$make" # the same make, still running in each
    tine proc logs "$fork" "$make" >"$fork.log"
    tine cp "$fork:/src/program" "$fork.bin"
    tine rm --force "$fork"
done
sha256sum half-*.bin
