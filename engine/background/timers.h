/* Carries out the VMs' schedules. A timer's state is in its VM's entry, so it outlasts the engine;
 * only idleness is counted anew. */
#pragma once

#include "engine/engine.h"

typedef struct Timers Timers;

/* Nothing fires before the first timers_wake(). */
Timers *timers_new(Engine *engine);

/* Cancels what is firing, and waits for it. */
void timers_free(Timers *timers);

/* Says that a schedule has been committed. Any thread may call; it does not block. */
void timers_wake(Timers *timers);
