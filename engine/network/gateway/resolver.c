#include "engine/network/gateway/resolver.h"

#include <netdb.h>
#include <pthread.h>
#include <resolv.h>

#include "engine/host/io/loop.h"
#include "engine/network/gateway/watch.h"

enum {
    RUNNING_LIMIT = 8,
    OVERDUE_LIMIT = 120, /* more, which still run although their callers have been answered */
    WAITING_LIMIT = 1024,
    CACHE_LIMIT = 256,
    CACHE_S = 30,
    /* A guest's resolver asks again after 5 s. */
    PROXIED_TIMEOUT_MS = 2000,
};

typedef struct {
    char name[NAME_LENGTH_LIMIT + 1];
    uint16_t type;
} Question;

struct Resolver {
    GMainContext *context;
    const Upstreams *upstreams;
    GQueue waiting;      /* of Waiter */
    GHashTable *running; /* of Lookup, by Question */
    GHashTable *overdue; /* a set of Lookup */
    GHashTable *cache;   /* of Cached, by Question */
};

typedef struct {
    Question question;
    ResolverFunc done;
    void *data;
} Waiter;

typedef struct {
    Question question;
    Resolution resolution;
    int64_t expires_us;
} Cached;

typedef struct {
    Question question;
    /* For the look-up's thread, until it ends. */
    GMainContext *context;
    Resolution resolution;
    /* Not for that thread. */
    Resolver *resolver; /* NULL once that is gone */
    Watch *timer;       /* NULL unless the proxy serves the name */
} Lookup;

static unsigned question_hash(const void *key)
{
    const Question *question = key;
    return g_str_hash(question->name) + question->type;
}

static gboolean question_equal(const void *one, const void *other)
{
    const Question *first = one, *second = other;
    return first->type == second->type && g_str_equal(first->name, second->name);
}

/* On the look-up's thread */

/* Each family gets half of the room, so that neither crowds the other out. */
static void resolution_add(Resolution *resolution, const struct addrinfo *entry, int family)
{
    for (size_t limit = resolution->count + RESOLUTION_LIMIT / 2;
         entry && resolution->count < limit; entry = entry->ai_next) {
        if (entry->ai_family == family)
            address_from_socket(entry->ai_addr, &resolution->addresses[resolution->count++]);
    }
}

static void look_up_addresses(const char *name, Resolution *resolution)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *entries;
    int failure = getaddrinfo(name, NULL, &hints, &entries);
    if (!failure) {
        resolution->outcome = DNS_FOUND;
        resolution_add(resolution, entries, AF_INET);
        resolution_add(resolution, entries, AF_INET6);
        freeaddrinfo(entries);
    } else if (failure == EAI_NONAME || failure == EAI_NODATA) {
        resolution->outcome = DNS_NO_SUCH_NAME;
    }
}

static void look_up_records(const Question *question, Resolution *resolution)
{
    struct __res_state state = {0};
    if (res_ninit(&state) < 0)
        return;
    g_autofree uint8_t *message = g_malloc(DNS_MESSAGE_LIMIT_BYTES);
    int size = res_nquery(&state, question->name, ns_c_in, question->type, message,
                          DNS_MESSAGE_LIMIT_BYTES);
    if (size >= 0)
        resolution->response = g_bytes_new(message, MIN(size, DNS_MESSAGE_LIMIT_BYTES));
    if (size >= 0 || state.res_h_errno == NO_DATA)
        resolution->outcome = DNS_FOUND;
    else if (state.res_h_errno == HOST_NOT_FOUND)
        resolution->outcome = DNS_NO_SUCH_NAME;
    res_nclose(&state);
}

static void on_looked_up(void *data);

static void *lookup_run(void *data)
{
    Lookup *lookup = data;
    if (lookup->question.type == DNS_TYPE_ADDRESS)
        look_up_addresses(lookup->question.name, &lookup->resolution);
    else
        look_up_records(&lookup->question, &lookup->resolution);

    g_autoptr(GMainContext) context = lookup->context;
    loop_post(context, on_looked_up, lookup);
    return NULL;
}

/* On the network thread */

static int waiter_compare_question(const void *waiter, const void *question)
{
    return !question_equal(&((const Waiter *)waiter)->question, question);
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

static void resolver_cache(Resolver *resolver, const Question *question,
                           const Resolution *resolution)
{
    if (g_hash_table_size(resolver->cache) == CACHE_LIMIT)
        g_hash_table_remove_all(resolver->cache);
    Cached *cached = g_new(Cached, 1);
    *cached =
        (Cached){*question, *resolution, g_get_monotonic_time() + CACHE_S * G_TIME_SPAN_SECOND};
    g_hash_table_replace(resolver->cache, &cached->question, cached);
}

/* Its thread may run on, and frees it in the end. */
static void lookup_abandon(void *data)
{
    Lookup *lookup = data;
    lookup->resolver = NULL;
    g_clear_pointer(&lookup->timer, watch_free);
}

static void resolver_advance(Resolver *resolver);

static void lookup_finish(Lookup *lookup, Resolution resolution)
{
    Resolver *resolver = lookup->resolver;
    const Question *question = &lookup->question;
    bool is_proxied = lookup->timer != NULL;
    if (is_proxied && question->type == DNS_TYPE_ADDRESS)
        resolution.outcome = DNS_FOUND;
    for (Waiter *waiter;
         (waiter = resolver_take_waiter(resolver, question, waiter_compare_question));
         g_free(waiter))
        waiter->done(&resolution, waiter->data);

    if (!resolution.response && (is_proxied || resolution.outcome == DNS_FOUND))
        resolver_cache(resolver, question, &resolution);
}

static void on_looked_up(void *data)
{
    g_autofree Lookup *lookup = data;
    g_autoptr(GBytes) response = lookup->resolution.response;
    Resolver *resolver = lookup->resolver;
    if (!resolver)
        return;
    if (!g_hash_table_remove(resolver->overdue, lookup)) {
        lookup_finish(lookup, lookup->resolution);
        g_hash_table_remove(resolver->running, &lookup->question);
    } else if (lookup->resolution.count > 0) {
        resolver_cache(resolver, &lookup->question, &lookup->resolution);
    }
    resolver_advance(resolver);
}

/* The addresses that a slow name server gave last time are better than none. */
static void on_overdue(GIOCondition ready, void *data)
{
    Lookup *lookup = data;
    Resolver *resolver = lookup->resolver;
    const Cached *stale = g_hash_table_lookup(resolver->cache, &lookup->question);
    lookup_finish(lookup, stale ? stale->resolution : (Resolution){.outcome = DNS_FAILED});
    g_hash_table_steal(resolver->running, &lookup->question);
    g_hash_table_add(resolver->overdue, lookup);
    resolver_advance(resolver);
}

static void lookup_start(Resolver *resolver, const Question *question)
{
    Lookup *lookup = g_new(Lookup, 1);
    *lookup = (Lookup){.question = *question,
                       .context = g_main_context_ref(resolver->context),
                       .resolution.outcome = DNS_FAILED,
                       .resolver = resolver};
    g_hash_table_insert(resolver->running, &lookup->question, lookup);
    if (upstreams_serve_name(resolver->upstreams, question->name)) {
        lookup->timer = watch_new(resolver->context, on_overdue, lookup);
        watch_set_timer(lookup->timer, PROXIED_TIMEOUT_MS);
    }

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
         link && g_hash_table_size(resolver->running) < RUNNING_LIMIT &&
         g_hash_table_size(resolver->overdue) < OVERDUE_LIMIT;
         link = link->next) {
        const Waiter *waiter = link->data;
        if (!g_hash_table_contains(resolver->running, &waiter->question))
            lookup_start(resolver, &waiter->question);
    }
}

Resolver *resolver_new(GMainContext *context, const Upstreams *upstreams)
{
    Resolver *resolver = g_new0(Resolver, 1);
    resolver->context = context;
    resolver->upstreams = upstreams;
    resolver->running = g_hash_table_new_full(question_hash, question_equal, NULL, lookup_abandon);
    resolver->overdue = g_hash_table_new_full(NULL, NULL, lookup_abandon, NULL);
    resolver->cache = g_hash_table_new_full(question_hash, question_equal, NULL, g_free);
    return resolver;
}

void resolver_free(Resolver *resolver)
{
    g_queue_clear_full(&resolver->waiting, g_free);
    g_hash_table_unref(resolver->running);
    g_hash_table_unref(resolver->overdue);
    g_hash_table_unref(resolver->cache);
    g_free(resolver);
}

void resolver_ask(Resolver *resolver, const char *name, uint16_t type, ResolverFunc done,
                  void *data)
{
    Waiter waiter = {.question.type = type, .done = done, .data = data};
    g_strlcpy(waiter.question.name, name, sizeof waiter.question.name);
    const Cached *cached = g_hash_table_lookup(resolver->cache, &waiter.question);
    if (g_str_equal(name, HOST_NAME)) {
        done(&(Resolution){.outcome = DNS_FOUND,
                           .count = 2,
                           .addresses = {address_from_v4(INADDR_LOOPBACK), in6addr_loopback}},
             data);
    } else if (g_str_has_suffix(name, "." HOST_NAME)) {
        done(&(Resolution){.outcome = DNS_NO_SUCH_NAME}, data);
    } else if (cached && cached->expires_us > g_get_monotonic_time()) {
        done(&cached->resolution, data);
    } else if (resolver->waiting.length == WAITING_LIMIT) {
        done(&(Resolution){.outcome = DNS_FAILED}, data);
    } else {
        g_queue_push_tail(&resolver->waiting, g_memdup2(&waiter, sizeof waiter));
        resolver_advance(resolver);
    }
}

void resolver_forget(Resolver *resolver, void *data)
{
    g_free(resolver_take_waiter(resolver, data, waiter_compare_data));
}
