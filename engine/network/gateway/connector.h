/* The only way from a guest to a socket on the host. A connector checks a flow's destination
 * against the policy, resolves its name, checks each address before it tries it, and notes all of
 * that in the trail. It connects directly, or through the host's proxy. It lasts as long as its
 * flow, so that a new policy can be checked. Network thread only. */
#pragma once

#include "engine/network/gateway/context.h"
#include "engine/network/rules/verdict.h"

typedef struct Connector Connector;

/* Takes over `fd`, which is connected and does not block, or is -1. It may free the connector. */
typedef void (*ConnectorFunc)(int fd, void *data);

/* `protocol` is as for host_socket_connect(). NULL if it is denied at once; otherwise `done` is
 * called later, and never from in here. */
Connector *connector_new(GatewayContext *context, int protocol, const Tuple *tuple,
                         ConnectorFunc done, void *data);
void connector_free(Connector *connector);

const Target *connector_get_target(const Connector *connector);

/* The host's proxy, if the socket leads to it and not to the target. It then takes only HTTP
 * requests that name the target. Otherwise NULL. */
const Upstream *connector_get_plain_proxy(const Connector *connector);

/* False for an address that means something only in a guest: a stand-in, or one on its network. */
bool connector_can_reach(uint32_t address);

/* Whether the present policy still allows it. */
bool connector_review(Connector *connector);

/* Notes the denial of something that no rule can allow. */
void connector_note_forbidden(GatewayContext *context, int protocol, const Tuple *tuple);
