/* What one QEMU process's NIC is plugged into. Hub thread only.
 *
 * The gateway parses each frame and hands it to the name server, or to a TCP or UDP flow. No frame
 * goes further. All that leaves for the host's network is a look-up by resolver.c, and the payload
 * of a socket that dial.c has connected; both come after the policy's verdict. */
#pragma once

#include "engine/network/formats/names.h"
#include "engine/network/gateway/cuts.h"
#include "engine/network/gateway/hub.h"
#include "engine/network/gateway/journal.h"
#include "engine/network/gateway/resolver.h"
#include "engine/network/gateway/wire.h"

typedef struct {
    NetworkHub *hub;
    Trail *trail;
    Policy *policy;

    Wire *wire;
    FrameSink to_guest;
    Reassembly reassembly;

    Names *names;
    Resolver *resolver;
    struct NameServer *name_server;

    GHashTable *tcp_flows; /* by Tuple */
    GHashTable *udp_flows; /* by Tuple */
    Cuts *cuts;
    Journal *journal;
} Gateway;

/* Takes over `fd`, even if it fails. `state` may be NULL. */
Gateway *gateway_new(NetworkHub *hub, Trail *trail, Policy *policy, int fd, GBytes *state,
                     const char *state_path, GError **error);
void gateway_free(Gateway *gateway);

void gateway_set_policy(Gateway *gateway, Policy *policy);

GBytes *gateway_save(Gateway *gateway);
