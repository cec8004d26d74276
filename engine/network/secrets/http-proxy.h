/* The HTTP on one intercepted connection. It works on the queues of two peers, and does no I/O. */
#pragma once

#include "engine/network/secrets/interceptor.h"
#include "engine/network/secrets/peer.h"

typedef struct HttpProxy HttpProxy;

/* All the arguments must outlive it. */
HttpProxy *http_proxy_new(Vault *vault, const Interception *interception, Peer *guest, Peer *server,
                          bool secured);
void http_proxy_free(HttpProxy *proxy);

/* Moves what it can between the peers, and closes them when it is time. `server_paused` says that
 * the server has been silent for http_proxy_pause_timeout_ms(). */
void http_proxy_advance(HttpProxy *proxy, bool server_paused);

/* Whether the guest's input, if there were more, could be used now. */
bool http_proxy_wants_input(const HttpProxy *proxy);

/* If it is holding back bytes from the guest: how long a silence counts as a pause. Otherwise -1.
 */
int http_proxy_pause_timeout_ms(const HttpProxy *proxy);

/* Answers 502 in the server's place, and ends. `reason` follows the host's name and a colon. */
void http_proxy_send_bad_gateway(HttpProxy *proxy, const char *reason);

/* Whether the guest, whose port the host's proxy serves only for plain HTTP, may be waiting for a
 * server that speaks first. Refusing notes the reason in the trail, and resets the connection. */
bool http_proxy_may_be_other_protocol(const HttpProxy *proxy);
void http_proxy_refuse_other_protocol(HttpProxy *proxy);
