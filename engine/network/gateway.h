/* What one QEMU process's NIC is plugged into. Hub thread only. */
#pragma once

#include "engine/network/hub.h"
#include "engine/network/journal.h"

typedef struct Gateway Gateway;

Gateway *gateway_new(NetworkHub *hub, Trail *trail, Policy *policy, int fd, GBytes *state,
                     const char *state_path, GError **error);
void gateway_free(Gateway *gateway);
void gateway_set_policy(Gateway *gateway, Policy *policy);
GBytes *gateway_save(Gateway *gateway);
