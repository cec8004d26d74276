#include "engine/audit/denials.h"

#include <stdbool.h>

enum {
    LATEST_MAX = 8,
    FAILURES_MAX = 64,
};

typedef struct {
    uint64_t process_id;
    GByteArray *events;
} Failure;

struct Denials {
    GPtrArray *latest; /* of events, oldest first, and each with a rule of its own */
    GArray *failures;
};

static void failure_clear(void *data)
{
    g_byte_array_unref(((Failure *)data)->events);
}

Denials *denials_new(void)
{
    Denials *denials = g_new(Denials, 1);
    denials->latest = g_ptr_array_new_with_free_func(event_free);
    denials->failures = g_array_new(false, false, sizeof(Failure));
    g_array_set_clear_func(denials->failures, failure_clear);
    return denials;
}

void denials_free(Denials *denials)
{
    g_ptr_array_unref(denials->latest);
    g_array_unref(denials->failures);
    g_free(denials);
}

/* Empty unless the event is a denial that a rule or a binding would lift. */
static const char *event_missing_rule(const Audit__Event *event)
{
    if (event->kind_case == AUDIT__EVENT__KIND_LOOKUP &&
        event->lookup->verdict == AUDIT__RULING__RULING_DENIED)
        return event->lookup->rule;
    if (event->kind_case == AUDIT__EVENT__KIND_CONNECTION &&
        event->connection->verdict == AUDIT__RULING__RULING_DENIED)
        return event->connection->rule;
    if (event->kind_case == AUDIT__EVENT__KIND_SECRET_REFUSED)
        return event->secret_refused->binding;
    return "";
}

/* A connection says more than the look-up that led to it. */
static bool event_supersedes(const Audit__Event *event, const Audit__Event *earlier)
{
    return g_str_equal(event_missing_rule(event), event_missing_rule(earlier)) ||
           (event->kind_case == AUDIT__EVENT__KIND_CONNECTION &&
            earlier->kind_case == AUDIT__EVENT__KIND_LOOKUP &&
            g_str_equal(event->connection->name, earlier->lookup->name));
}

static void denials_add(Denials *denials, const Audit__Event *event)
{
    for (size_t i = denials->latest->len; i-- > 0;)
        if (event_supersedes(event, denials->latest->pdata[i]))
            g_ptr_array_remove_index(denials->latest, i);
    if (denials->latest->len == LATEST_MAX)
        g_ptr_array_remove_index(denials->latest, 0);
    g_ptr_array_add(denials->latest, event_copy(event));
}

static void denials_add_failure(Denials *denials, const Audit__CommandExit *exit)
{
    Failure failure = {exit->process_id, g_byte_array_new()};
    for (size_t i = 0; i < denials->latest->len; i++) {
        const Audit__Event *denial = denials->latest->pdata[i];
        if (denial->unix_us >= exit->command_unix_us)
            events_add(failure.events, denial);
    }
    if (denials->failures->len == FAILURES_MAX)
        g_array_remove_index(denials->failures, 0);
    g_array_append_val(denials->failures, failure);
}

void denials_observe(Denials *denials, const Audit__Event *event)
{
    if (*event_missing_rule(event))
        denials_add(denials, event);
    else if (event->kind_case == AUDIT__EVENT__KIND_EXIT && event->exit->status > 0)
        denials_add_failure(denials, event->exit);
}

void denials_explain(const Denials *denials, uint64_t process_id, GByteArray *events)
{
    for (size_t i = denials->failures->len; i-- > 0;) {
        const Failure *failure = &g_array_index(denials->failures, Failure, i);
        if (failure->process_id == process_id) {
            g_byte_array_append(events, failure->events->data, failure->events->len);
            return;
        }
    }
}
