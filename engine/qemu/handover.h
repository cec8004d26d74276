/* Sends one descriptor to the launcher, while the caller is busy waiting for libvirt to run it. */
#pragma once

#include "engine/host/runtime.h"

typedef struct Handover Handover;

/* Offers `fd`, which must stay open meanwhile, to the first who connects to `socket_path`. */
Handover *handover_offer(const Runtime *runtime, const char *socket_path, int fd, GError **error);

/* Withdraws the offer. */
void handover_free(Handover *handover);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Handover, handover_free)
