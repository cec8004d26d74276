/* Carrying a guest's clocks into a recorded run and out of it, by editing its device state. No I/O.
 *
 * Ordinarily QEMU takes the guest's timers from the host's clock, and its TSC from the host's. To
 * record, it takes both from one count of instructions, which would start at zero: the guest's time
 * would run backwards, and its timers be due only after as long as it had been up. */
#pragma once

#include "cow-store/base/error.h"

/* From an ordinary snapshot's state: the count starts at the later of the two. */
GBytes *clocks_to_counted(GBytes *devices, GError **error);

/* From the state of a replay, to one that an ordinary machine loads. */
GBytes *clocks_to_ordinary(GBytes *devices, GError **error);
