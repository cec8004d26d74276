#!/bin/sh -e
tine create build --name dev
tine cp project dev:/src
tine cp patches dev:/patches
tine snapshot dev --name broken

tine explore dev -w /src --check 'make test' --promote \
    --try 'git apply /patches/1.patch' \
    --try 'git apply /patches/2.patch' \
    --try 'git apply /patches/3.patch'

tine diff broken dev --patch -- /src >fix.patch
