/* One guest's look-ups on the host. Each runs on a thread of its own, a few at a time, and answers
 * are kept for a short while. It asks no policy. Network thread only. */
#pragma once

#include "engine/network/formats/dns.h"
#include "engine/network/rules/address.h"

enum {
    RESOLUTION_LIMIT = 16
};

typedef struct {
    DnsOutcome outcome;
    size_t count;
    Address addresses[RESOLUTION_LIMIT]; /* IPv4 first */
} Resolution;

typedef struct Resolver Resolver;

typedef void (*ResolverFunc)(const Resolution *resolution, void *data);

Resolver *resolver_new(GMainContext *context);

/* Does not wait for look-ups under way. */
void resolver_free(Resolver *resolver);

/* `done` is called once, perhaps from in here. */
void resolver_ask(Resolver *resolver, const char *name, ResolverFunc done, void *data);

/* Cancels what was asked with `data`, if anything. */
void resolver_forget(Resolver *resolver, void *data);
