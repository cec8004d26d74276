/* The guest's file systems. */
#pragma once

#include "guest-agent/core/failure.h"

/* /dev, /proc and /sys, with what belongs in them and the agent's home. */
bool mounts_make_early(Failure *failure);

/* Mounts the kernel's `root=`, grows it to fill its disk, and moves in with the early mounts. */
bool mounts_enter_root(Failure *failure);

/* An empty /run, as an init expects. A container's image has none, and keeps folders there. */
bool mounts_make_run(Failure *failure);
