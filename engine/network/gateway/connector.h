/* The only way from a guest to a socket on the host. A connector checks a flow's destination
 * against the policy, resolves its name, checks each address before it tries it, and notes all of
 * that in the trail. It lasts as long as its flow, so that a new policy can be checked. Network
 * thread only. */
#pragma once

#include "engine/network/gateway/context.h"
#include "engine/network/rules/verdict.h"

typedef struct Connector Connector;

/* Takes over `fd`, which is connected and does not block, or is -1. It may free the connector. */
typedef void (*ConnectorFunc)(int fd, void *data);

/* `type` is SOCK_STREAM or SOCK_DGRAM. NULL if it is denied at once; otherwise `done` is called
 * later, and never from in here. */
Connector *connector_new(GatewayContext *context, int type, const Tuple *tuple, ConnectorFunc done,
                         void *data);
void connector_free(Connector *connector);

const Target *connector_get_target(const Connector *connector);

/* Whether the present policy still allows it. */
bool connector_review(Connector *connector);

/* Notes the denial of something that no rule can allow. */
void connector_note_forbidden(GatewayContext *context, const char *protocol, const Tuple *tuple);
