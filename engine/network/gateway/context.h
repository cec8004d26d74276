/* What a gateway lends to its name server and its flows. The gateway owns all of it, and replaces
 * the policy when that changes. Network thread only. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/network/formats/names.h"
#include "engine/network/formats/packet.h"
#include "engine/network/gateway/journal.h"
#include "engine/network/gateway/nic.h"
#include "engine/network/gateway/resolver.h"
#include "engine/network/gateway/thread.h"
#include "engine/network/rules/policy.h"

typedef struct {
    NetworkThread *thread;
    GMainContext *loop; /* the thread's */
    Trail *trail;
    Policy *policy;
    NicSocket *nic;
    FrameSink to_guest; /* captures a frame, and sends it to the NIC */
    Names *names;
    Resolver *resolver;
    Journal *journal;
} GatewayContext;
