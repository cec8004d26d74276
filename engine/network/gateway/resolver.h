/* One guest's look-ups on the host. Each runs on a thread of its own, a few at a time, and
 * addresses are kept for a short while. It asks no policy. Network thread only.
 *
 * A host behind a proxy often cannot resolve outside names, and may wait long to find that out. So
 * for a name that the proxy serves the wait is short, and whatever the host cannot resolve counts
 * as found with no address: the proxy will resolve it. */
#pragma once

#include "engine/network/formats/dns.h"
#include "engine/network/rules/upstream.h"

enum {
    RESOLUTION_LIMIT = 16
};

typedef struct {
    DnsOutcome outcome;
    size_t count;
    Address addresses[RESOLUTION_LIMIT]; /* IPv4 first */
    GBytes *response; /* for other types than addresses: the name server's message, or NULL */
} Resolution;

typedef struct Resolver Resolver;

/* `resolution` lasts until the function returns. */
typedef void (*ResolverFunc)(const Resolution *resolution, void *data);

/* `upstreams` must outlive it. */
Resolver *resolver_new(GMainContext *context, const Upstreams *upstreams);

/* Does not wait for look-ups under way. */
void resolver_free(Resolver *resolver);

/* `type` is that of a DNS record. `done` is called once, perhaps from in here. */
void resolver_ask(Resolver *resolver, const char *name, uint16_t type, ResolverFunc done,
                  void *data);

/* Cancels what was asked with `data`, if anything. */
void resolver_forget(Resolver *resolver, void *data);
