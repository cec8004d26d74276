/* What one QEMU process's NIC is plugged into. Network thread only.
 *
 * The gateway parses each frame and hands it to the name server, or to a flow. No frame
 * goes further. All that leaves for the host's network is a look-up by resolver.c, and the payload
 * of a socket that connector.c has connected; both come after the policy's verdict. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/network/gateway/thread.h"
#include "engine/network/rules/policy.h"

typedef struct Gateway Gateway;

/* Takes over `fd`, even if it fails. `state` may be NULL. */
Gateway *gateway_new(NetworkThread *thread, Trail *trail, Policy *policy, int fd, GBytes *state,
                     const char *state_path, GError **error);
void gateway_free(Gateway *gateway);

/* Resets the flows that `policy` does not allow. */
void gateway_set_policy(Gateway *gateway, Policy *policy);

/* In the format of formats/state.h. */
GBytes *gateway_save(Gateway *gateway);
