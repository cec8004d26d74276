#include "engine/audit/denials.h"

#include <stdbool.h>

enum {
    LATEST_MAX = 8,
    PROCESSES_MAX = 64,
};

typedef struct {
    uint64_t process_id;
    GByteArray *events;
} Process;

struct Denials {
    GPtrArray *latest; /* of events, oldest first, and each with a reason of its own */
    GArray *processes; /* the latest that were denied something */
};

static void process_clear(void *data)
{
    g_byte_array_unref(((Process *)data)->events);
}

Denials *denials_new(void)
{
    Denials *denials = g_new(Denials, 1);
    denials->latest = g_ptr_array_new_with_free_func(event_free);
    denials->processes = g_array_new(false, false, sizeof(Process));
    g_array_set_clear_func(denials->processes, process_clear);
    return denials;
}

void denials_free(Denials *denials)
{
    g_ptr_array_unref(denials->latest);
    g_array_unref(denials->processes);
    g_free(denials);
}

/* The rule or binding that would lift a denial, or what stopped a connection on the host. Empty for
 * any other event. */
static const char *event_get_reason(const Audit__Event *event)
{
    if (event->kind_case == AUDIT__EVENT__KIND_LOOKUP &&
        event->lookup->verdict == AUDIT__RULING__RULING_DENIED)
        return event->lookup->rule;
    if (event->kind_case == AUDIT__EVENT__KIND_CONNECTION)
        return event->connection->verdict == AUDIT__RULING__RULING_DENIED
                   ? event->connection->rule
                   : event->connection->error;
    if (event->kind_case == AUDIT__EVENT__KIND_SECRET_REFUSED)
        return event->secret_refused->binding;
    return "";
}

/* A connection says more than the look-up that led to it. */
static bool event_supersedes(const Audit__Event *event, const Audit__Event *earlier)
{
    return g_str_equal(event_get_reason(event), event_get_reason(earlier)) ||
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

static void denials_add_process(Denials *denials, const Audit__CommandExit *exit)
{
    Process process = {exit->process_id, g_byte_array_new()};
    for (size_t i = 0; i < denials->latest->len; i++) {
        const Audit__Event *denial = denials->latest->pdata[i];
        if (denial->unix_us >= exit->command_unix_us)
            events_add(process.events, denial);
    }
    if (process.events->len == 0) {
        process_clear(&process);
        return;
    }
    if (denials->processes->len == PROCESSES_MAX)
        g_array_remove_index(denials->processes, 0);
    g_array_append_val(denials->processes, process);
}

void denials_observe(Denials *denials, const Audit__Event *event)
{
    if (*event_get_reason(event))
        denials_add(denials, event);
    else if (event->kind_case == AUDIT__EVENT__KIND_EXIT)
        denials_add_process(denials, event->exit);
}

void denials_explain(const Denials *denials, uint64_t process_id, GByteArray *events)
{
    for (size_t i = denials->processes->len; i-- > 0;) {
        const Process *process = &g_array_index(denials->processes, Process, i);
        if (process->process_id == process_id) {
            g_byte_array_append(events, process->events->data, process->events->len);
            return;
        }
    }
}
