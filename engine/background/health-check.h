/* A thread that looks the engine over every few seconds, for what no event has reported. */
#pragma once

#include "engine/engine.h"

typedef struct Patrol Patrol;

Patrol *patrol_new(Engine *engine);

/* Blocks until the thread has ended. */
void patrol_free(Patrol *patrol);
