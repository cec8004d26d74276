/* A thread that joins a link to the pipes of a machine that records. It detaches the link, which
 * ends whatever waits on that, if the machine ends or its log grows too long. */
#pragma once

#include "engine/link/link.h"
#include "engine/operations/replay/rig.h"
#include "engine/operations/replay/transcript.h"

typedef struct Bridge Bridge;

/* `link` and `rig` must outlive it. */
Bridge *bridge_new(Link *link, Rig *rig, GError **error);
void bridge_free(Bridge *bridge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bridge, bridge_free)

/* Of the latest command that the link has started. */
Cue bridge_cue(Bridge *bridge);
