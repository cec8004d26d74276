/* Handing work to the thread that runs a GMainContext. */
#pragma once

#include <glib.h>

typedef void (*LoopFunc)(void *data);

/* Any thread may call. `function` runs once, from the loop and never from in here. Functions run in
 * the order of posting, and see all that their poster did before. */
void loop_post(GMainContext *context, LoopFunc function, void *data);
