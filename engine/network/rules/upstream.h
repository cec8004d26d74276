/* The host's HTTP proxies, as the usual variables name them, and which connections go through one.
 * This chooses a route and allows nothing. No I/O. It never changes, so threads may share it. */
#pragma once

#include "engine/network/rules/verdict.h"

typedef struct {
    char *host; /* a name, or an address without brackets */
    uint16_t port;
    char *credentials; /* for Basic authentication, in base64; or NULL */
} Upstream;

typedef struct Upstreams Upstreams;

/* Reads http_proxy, https_proxy and no_proxy, or else their upper-case forms. A variable that
 * cannot be used is left out, and `problem` says why without quoting it. */
Upstreams *upstreams_new(GStrv environment, GError **problem);
void upstreams_free(Upstreams *upstreams);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upstreams, upstreams_free)

/* The proxy for a TCP connection, or NULL if it is direct. That is so for the host's own and
 * private addresses, for the proxies themselves, and for what no_proxy lists. */
const Upstream *upstreams_choose(const Upstreams *upstreams, const Target *target);

/* Whether there is a port on which `name` would go through a proxy. */
bool upstreams_serve_name(const Upstreams *upstreams, const char *name);

/* The proxies' addresses, without credentials, or NULL if there are none. Free with g_free(). */
char *upstreams_describe(const Upstreams *upstreams);
