/* A VM's network: all that lies behind its NIC. It belongs to the VM, and is attached to one
 * QEMU process after another. Calls may block briefly, so keep them off the loop thread. Any other
 * thread may call, one at a time for each Network. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/network/gateway/thread.h"
#include "engine/network/rules/policy.h"

typedef struct Network Network;

/* It starts detached, and allows nothing. */
Network *network_new(NetworkThread *thread, Trail *trail);
void network_free(Network *network);

/* Applies on return: connections that it does not allow are reset. */
void network_set_policy(Network *network, Policy *policy);

/* Takes `fd`, the socket of QEMU's `-netdev stream`, before the guest runs. `saved` is what
 * network_save() gave with the guest's memory, or NULL for a guest that boots; the connections in
 * it are reset once the guest runs.
 *
 * `state_path` is a file for this QEMU process alone, in which the network keeps what another
 * engine will need. If it exists, an earlier engine wrote it, and it counts in place of `saved`.
 * The caller removes it with the process. */
bool network_attach(Network *network, int fd, GBytes *saved, const char *state_path,
                    GError **error);

/* Closes the socket and every connection. */
void network_detach(Network *network);

/* For a snapshot, while the guest is paused; so it must be quick. It holds no secret or policy. */
GBytes *network_save(Network *network);
