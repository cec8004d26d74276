#include "grpc-api/server/remote/metrics.h"

#include <inttypes.h>

#include "engine/operations/status/status.h"

static const char *const status_names[] = {
    "ok",
    "cancelled",
    "unknown",
    "invalid_argument",
    "deadline_exceeded",
    "not_found",
    "already_exists",
    "permission_denied",
    "resource_exhausted",
    "failed_precondition",
    "aborted",
    "out_of_range",
    "unimplemented",
    "internal",
    "unavailable",
    "data_loss",
    "unauthenticated",
};

typedef struct {
    uint64_t counts[G_N_ELEMENTS(status_names)];
    Histogram durations;
} MethodStats;

struct Metrics {
    GTree *methods; /* name -> MethodStats */
};

static int name_compare(const void *first, const void *second, void *unused)
{
    return strcmp(first, second);
}

Metrics *metrics_new(void)
{
    Metrics *metrics = g_new(Metrics, 1);
    metrics->methods = g_tree_new_full(name_compare, NULL, g_free, g_free);
    return metrics;
}

void metrics_free(Metrics *metrics)
{
    g_tree_unref(metrics->methods);
    g_free(metrics);
}

void metrics_note_call(Metrics *metrics, const char *path, Status status, uint64_t duration_us)
{
    const char *name = path + 1;
    MethodStats *stats = g_tree_lookup(metrics->methods, name);
    if (!stats) {
        stats = g_new0(MethodStats, 1);
        g_tree_insert(metrics->methods, g_strdup(name), stats);
    }
    stats->counts[status]++;
    histogram_add(&stats->durations, duration_us);
}

static void put_family(GString *text, const char *name, const char *type, const char *help)
{
    g_string_append_printf(text, "# HELP tine_%s %s\n# TYPE tine_%s %s\n", name, help, name, type);
}

static void put_single(GString *text, const char *name, const char *help, uint64_t value)
{
    put_family(text, name, g_str_has_suffix(name, "_total") ? "counter" : "gauge", help);
    g_string_append_printf(text, "tine_%s %" PRIu64 "\n", name, value);
}

/* `label` is such as `method="x"`, or empty. */
static void put_histogram(GString *text, const char *name, const char *label,
                          const Histogram *histogram)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        count += histogram->counts[i];
        char bound[G_ASCII_DTOSTR_BUF_SIZE] = "+Inf";
        if (i < HISTOGRAM_BOUNDS)
            g_ascii_formatd(bound, sizeof bound, "%g", (double)histogram_bounds_us[i] / 1e6);
        g_string_append_printf(text, "tine_%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", name, label,
                               *label ? "," : "", bound, count);
    }
    uint64_t sum_us = histogram->sum_us;
    g_autofree char *labels = *label ? g_strdup_printf("{%s}", label) : g_strdup("");
    g_string_append_printf(text, "tine_%s_sum%s %" PRIu64 ".%06" PRIu64 "\n", name, labels,
                           sum_us / G_USEC_PER_SEC, sum_us % G_USEC_PER_SEC);
    g_string_append_printf(text, "tine_%s_count%s %" PRIu64 "\n", name, labels, count);
}

static gboolean put_counts(void *method, void *value, void *text)
{
    const MethodStats *stats = value;
    for (size_t i = 0; i < G_N_ELEMENTS(status_names); i++)
        if (stats->counts[i] > 0)
            g_string_append_printf(
                text, "tine_operations_total{method=\"%s\",status=\"%s\"} %" PRIu64 "\n",
                (const char *)method, status_names[i], stats->counts[i]);
    return false;
}

static gboolean put_durations(void *method, void *stats, void *text)
{
    g_autofree char *label = g_strdup_printf("method=\"%s\"", (const char *)method);
    put_histogram(text, "operation_seconds", label, &((const MethodStats *)stats)->durations);
    return false;
}

static void put_entries(GString *text, Engine *engine)
{
    g_autoptr(GPtrArray) entries = engine_list(engine, KIND_VM | KIND_SNAPSHOT, NULL);
    uint64_t vms[RECORD__STATE__STATE_FAILED + 1] = {0}, snapshots = 0;
    for (size_t i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        if (entry_kind(entry) == KIND_SNAPSHOT)
            snapshots++;
        else
            vms[MIN((unsigned)entry->vm->state, RECORD__STATE__STATE_FAILED)]++;
    }
    put_family(text, "vms", "gauge", "VMs, by state.");
    for (unsigned state = RECORD__STATE__STATE_RUNNING; state < G_N_ELEMENTS(vms); state++)
        g_string_append_printf(text, "tine_vms{state=\"%s\"} %" PRIu64 "\n", state_describe(state),
                               vms[state]);
    put_single(text, "snapshots", "Snapshots, automatic ones included.", snapshots);
}

char *metrics_render(Metrics *metrics, Engine *engine)
{
    GString *text = g_string_new(NULL);
    put_family(text, "operations_total", "counter", "Calls that have ended, by their status.");
    g_tree_foreach(metrics->methods, put_counts, text);
    put_family(text, "operation_seconds", "histogram", "From a call's arrival to its end.");
    g_tree_foreach(metrics->methods, put_durations, text);

    const Meters *meters = engine_meters(engine);
    put_family(text, "pause_seconds", "histogram", "How long a guest was stopped for a snapshot.");
    put_histogram(text, "pause_seconds", "", &meters->pauses);
    put_entries(text, engine);
    put_single(text, "store_bytes", "The store's pages in use.", engine_status(engine).store_bytes);
    put_single(text, "cache_bytes", "Memory images on disk.", engine_cache_bytes(engine));
    put_single(text, "pool_processes", "QEMUs that wait for a guest.", engine_pool_size(engine));
    put_single(text, "pool_hits_total", "Starts that found a QEMU waiting.", meters->pool_hits);
    put_single(text, "pool_misses_total", "Starts that found none.", meters->pool_misses);
    return g_string_free(text, false);
}
