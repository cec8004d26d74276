/* Resumes the VMs that were running when an engine hibernated. */
#pragma once

#include "engine/engine.h"

typedef GThreadPool Revival;

/* Goes on in the background. A VM that does not start is logged, and stays as it is. */
Revival *revival_start(Engine *engine);

/* Waits for it, so have the engine refuse starts first. */
void revival_free(Revival *revival);
