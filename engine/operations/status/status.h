/* What those who serve or watch an engine may know of it. These do not block. */
#pragma once

#include "engine/engine.h"
#include "engine/host/settings.h"
#include "engine/vm/meters.h"

const Settings *engine_settings(Engine *engine);
const Meters *engine_meters(Engine *engine);

/* QEMU processes that wait for a guest. */
size_t engine_pool_size(Engine *engine);

/* It looks at the files of the memory images, which are few. */
uint64_t engine_cache_bytes(Engine *engine);
