#include "engine/network/gateway/resolver.h"

#include <netdb.h>
#include <pthread.h>

#include "engine/host/io/loop.h"
#include "engine/network/rules/rule.h"

enum {
    RUNNING_LIMIT = 8,
    WAITING_LIMIT = 1024,
    CACHE_LIMIT = 256,
    CACHE_S = 30,
};

struct Resolver {
    GMainContext *context;
    GQueue waiting;      /* of Waiter */
    GHashTable *running; /* of Lookup, by name */
    GHashTable *cache;   /* of Lookup, by name */
};

typedef struct {
    char *name;
    ResolverFunc done;
    void *data;
} Waiter;

typedef struct {
    Resolver *resolver; /* NULL once that is gone; not for the look-up's thread */
    GMainContext *context;
    char *name;
    Resolution resolution;
    int64_t expires_us;
} Lookup;

static void waiter_free(void *data)
{
    Waiter *waiter = data;
    g_free(waiter->name);
    g_free(waiter);
}

static void lookup_free(void *data)
{
    Lookup *lookup = data;
    g_free(lookup->name);
    g_free(lookup);
}

static int waiter_compare_name(const void *waiter, const void *name)
{
    return strcmp(((const Waiter *)waiter)->name, name);
}

static int waiter_compare_data(const void *waiter, const void *data)
{
    return ((const Waiter *)waiter)->data != data;
}

static Waiter *resolver_take_waiter(Resolver *resolver, const void *key, GCompareFunc compare)
{
    GList *link = g_queue_find_custom(&resolver->waiting, key, compare);
    Waiter *waiter = link ? link->data : NULL;
    if (link)
        g_queue_delete_link(&resolver->waiting, link);
    return waiter;
}

static void resolver_advance(Resolver *resolver);

static void on_looked_up(void *data)
{
    Lookup *lookup = data;
    Resolver *resolver = lookup->resolver;
    if (!resolver) {
        lookup_free(lookup);
        return;
    }
    for (Waiter *waiter;
         (waiter = resolver_take_waiter(resolver, lookup->name, waiter_compare_name));
         waiter_free(waiter))
        waiter->done(&lookup->resolution, waiter->data);
    g_hash_table_remove(resolver->running, lookup->name);

    if (g_hash_table_size(resolver->cache) == CACHE_LIMIT)
        g_hash_table_remove_all(resolver->cache);
    if (lookup->resolution.outcome == DNS_FOUND)
        lookup->expires_us = g_get_monotonic_time() + CACHE_S * G_TIME_SPAN_SECOND;
    g_hash_table_replace(resolver->cache, lookup->name, lookup);
    resolver_advance(resolver);
}

/* Each family gets half of the room, so that neither crowds the other out. */
static void resolution_add(Resolution *resolution, const struct addrinfo *entry, int family)
{
    for (size_t limit = resolution->count + RESOLUTION_LIMIT / 2;
         entry && resolution->count < limit; entry = entry->ai_next) {
        if (entry->ai_family == family)
            address_from_socket(entry->ai_addr, &resolution->addresses[resolution->count++]);
    }
}

static void *lookup_run(void *data)
{
    Lookup *lookup = data;
    Resolution *resolution = &lookup->resolution;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *entries;
    int failure = getaddrinfo(lookup->name, NULL, &hints, &entries);
    if (!failure) {
        resolution->outcome = DNS_FOUND;
        resolution_add(resolution, entries, AF_INET);
        resolution_add(resolution, entries, AF_INET6);
        freeaddrinfo(entries);
    } else if (failure == EAI_NONAME || failure == EAI_NODATA) {
        resolution->outcome = DNS_NO_SUCH_NAME;
    }

    g_autoptr(GMainContext) context = lookup->context;
    loop_post(context, on_looked_up, lookup);
    return NULL;
}

static void lookup_start(Resolver *resolver, const char *name)
{
    Lookup *lookup = g_new0(Lookup, 1);
    lookup->resolver = resolver;
    lookup->context = g_main_context_ref(resolver->context);
    lookup->name = g_strdup(name);
    lookup->resolution.outcome = DNS_FAILED;
    g_hash_table_insert(resolver->running, lookup->name, lookup);

    pthread_t thread;
    if (pthread_create(&thread, NULL, lookup_run, lookup) == 0) {
        pthread_detach(thread);
    } else {
        g_main_context_unref(lookup->context);
        loop_post(resolver->context, on_looked_up, lookup);
    }
}

static void resolver_advance(Resolver *resolver)
{
    for (GList *link = resolver->waiting.head;
         link && g_hash_table_size(resolver->running) < RUNNING_LIMIT; link = link->next) {
        const Waiter *waiter = link->data;
        if (!g_hash_table_contains(resolver->running, waiter->name))
            lookup_start(resolver, waiter->name);
    }
}

Resolver *resolver_new(GMainContext *context)
{
    Resolver *resolver = g_new0(Resolver, 1);
    resolver->context = context;
    resolver->running = g_hash_table_new(g_str_hash, g_str_equal);
    resolver->cache = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, lookup_free);
    return resolver;
}

static void lookup_abandon(void *name, void *lookup, void *data)
{
    ((Lookup *)lookup)->resolver = NULL;
}

void resolver_free(Resolver *resolver)
{
    g_queue_clear_full(&resolver->waiting, waiter_free);
    g_hash_table_foreach(resolver->running, lookup_abandon, NULL);
    g_hash_table_unref(resolver->running);
    g_hash_table_unref(resolver->cache);
    g_free(resolver);
}

void resolver_ask(Resolver *resolver, const char *name, ResolverFunc done, void *data)
{
    const Lookup *cached = g_hash_table_lookup(resolver->cache, name);
    if (g_str_equal(name, HOST_NAME)) {
        done(&(Resolution){DNS_FOUND, 2, {address_from_v4(INADDR_LOOPBACK), in6addr_loopback}},
             data);
    } else if (cached && cached->expires_us > g_get_monotonic_time()) {
        done(&cached->resolution, data);
    } else if (resolver->waiting.length == WAITING_LIMIT) {
        done(&(Resolution){.outcome = DNS_FAILED}, data);
    } else {
        const Waiter waiter = {g_strdup(name), done, data};
        g_queue_push_tail(&resolver->waiting, g_memdup2(&waiter, sizeof waiter));
        resolver_advance(resolver);
    }
}

void resolver_forget(Resolver *resolver, void *data)
{
    Waiter *waiter = resolver_take_waiter(resolver, data, waiter_compare_data);
    if (waiter)
        waiter_free(waiter);
}
