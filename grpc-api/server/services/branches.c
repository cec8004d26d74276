/* tine.v1.Branches. The agent's FileInfo and TreePart have the same encoding as the API's. */
#include "cow-store/base/text.h"
#include "engine/operations/compare/compare.h"
#include "engine/operations/explore/explore.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

enum {
    PATCH_PART_BYTES = 256 * 1024,
    MAX_COMMAND_CHARACTERS = 1000,
};

/* Diff, Patch and Extract */

static char *path_from_api(ProtobufCBinaryData path, GError **error)
{
    if (path.len == 0 || memchr(path.data, '\0', path.len)) {
        fail(error, TINE_ERROR_INVALID, "a path is empty, or has a NUL");
        return NULL;
    }
    return g_strndup((const char *)path.data, path.len);
}

static Comparison *compare(Engine *engine, const Tine__V1__DiffRequest *request, bool drops_ignored,
                           Task *task, GError **error)
{
    g_auto(GStrv) paths = g_new0(char *, request->n_paths + 1);
    for (size_t i = 0; i < request->n_paths; i++) {
        paths[i] = path_from_api(request->paths[i], error);
        if (!paths[i])
            return NULL;
    }
    const CompareOptions options = {request->before, request->after, (const char *const *)paths,
                                    request->disk_only, drops_ignored};
    return engine_compare(engine, &options, task, error);
}

static Tine__V1__Change change_to_api(const Change *change)
{
    if (!change->before)
        return TINE__V1__CHANGE__CHANGE_ADDED;
    return change->after ? TINE__V1__CHANGE__CHANGE_CHANGED : TINE__V1__CHANGE__CHANGE_REMOVED;
}

/* The messages are in the same block as the array, and borrow their names. Free with g_free(). */
static Tine__V1__AttributeDifference **attributes_to_api(const Change *file, size_t *count)
{
    g_autoptr(GArray) changes = attributes_compare(file->before, file->after);
    *count = changes->len;
    Tine__V1__AttributeDifference **pointers =
        g_malloc_n(*count + 1, sizeof(void *) + sizeof **pointers);
    for (size_t i = 0; i < *count; i++) {
        const Change *change = &g_array_index(changes, Change, i);
        const ListedAttribute *attribute = change->after ?: change->before;
        pointers[i] = (Tine__V1__AttributeDifference *)(pointers + *count) + i;
        tine__v1__attribute_difference__init(pointers[i]);
        pointers[i]->name = bytes_of_text(attribute->name);
        pointers[i]->change = change_to_api(change);
    }
    return pointers;
}

static char *device_to_api(const ListedFile *file)
{
    return file && file->device ? file->device : "";
}

static bool send_file(BlockingCall *blocking, const Change *change, GError **error)
{
    const ListedFile *file = change->after ?: change->before;
    g_assert(file);
    Agent__FileInfo before = listed_file_describe(change->before ?: file, "");
    Agent__FileInfo after = listed_file_describe(file, "");
    Tine__V1__FileDifference shown = TINE__V1__FILE_DIFFERENCE__INIT;
    shown.path = bytes_of_text(file->path);
    shown.change = change_to_api(change);
    shown.before = change->before ? (Tine__V1__FileInfo *)&before : NULL;
    shown.after = change->after ? (Tine__V1__FileInfo *)&after : NULL;
    shown.content_differs = change->content_differs;
    g_autofree Tine__V1__AttributeDifference **attributes = shown.attributes =
        attributes_to_api(change, &shown.n_attributes);
    shown.device_before = device_to_api(change->before);
    shown.device_after = device_to_api(change->after);
    Tine__V1__Difference part = TINE__V1__DIFFERENCE__INIT;
    part.files = (Tine__V1__FileDifference *[]){&shown};
    part.n_files = 1;
    return blocking_call_send(blocking, &part.base, error);
}

static bool send_process(BlockingCall *blocking, const Change *change, GError **error)
{
    const ListedProcess *process = change->after ?: change->before;
    Tine__V1__ProcessDifference shown = TINE__V1__PROCESS_DIFFERENCE__INIT;
    shown.change = change_to_api(change);
    shown.pid = process->pid;
    shown.uid = process->uid;
    shown.command = bytes_of_text(process->command);
    Tine__V1__Difference part = TINE__V1__DIFFERENCE__INIT;
    part.processes = (Tine__V1__ProcessDifference *[]){&shown};
    part.n_processes = 1;
    return blocking_call_send(blocking, &part.base, error);
}

static bool send_port(BlockingCall *blocking, const Change *change, GError **error)
{
    const ListedPort *port = change->after ?: change->before;
    Tine__V1__PortDifference shown = TINE__V1__PORT_DIFFERENCE__INIT;
    shown.change = change_to_api(change);
    shown.protocol = port->udp ? "udp" : "tcp";
    shown.address = port->address;
    shown.port = port->port;
    Tine__V1__Difference part = TINE__V1__DIFFERENCE__INIT;
    part.ports = (Tine__V1__PortDifference *[]){&shown};
    part.n_ports = 1;
    return blocking_call_send(blocking, &part.base, error);
}

static bool send_each(BlockingCall *blocking, const GArray *changes,
                      bool (*send)(BlockingCall *, const Change *, GError **), GError **error)
{
    for (size_t i = 0; i < changes->len; i++)
        if (!send(blocking, &g_array_index(changes, Change, i), error))
            return false;
    return true;
}

static bool diff(Engine *engine, const void *request, BlockingCall *blocking, Task *task,
                 GError **error)
{
    g_autoptr(Comparison) comparison = compare(engine, request, false, task, error);
    if (!comparison)
        return false;
    Tine__V1__Difference totals = TINE__V1__DIFFERENCE__INIT;
    totals.memory_bytes = comparison->memory_bytes;
    totals.disk_bytes = comparison->disk_bytes;
    totals.disk_only = ((const Tine__V1__DiffRequest *)request)->disk_only;
    return send_each(blocking, comparison->files, send_file, error) &&
           send_each(blocking, comparison->processes, send_process, error) &&
           send_each(blocking, comparison->ports, send_port, error) &&
           blocking_call_send(blocking, &totals.base, error);
}

static bool send_patch(const char *text, size_t size, void *blocking, GError **error)
{
    Tine__V1__PatchPart part = TINE__V1__PATCH_PART__INIT;
    for (size_t done = 0; done < size; done += PATCH_PART_BYTES) {
        part.data =
            (ProtobufCBinaryData){MIN(size - done, PATCH_PART_BYTES), (uint8_t *)text + done};
        if (!blocking_call_send(blocking, &part.base, error))
            return false;
    }
    return true;
}

static bool patch(Engine *engine, const void *request, BlockingCall *blocking, Task *task,
                  GError **error)
{
    bool drops_ignored = !((const Tine__V1__DiffRequest *)request)->include_ignored;
    g_autoptr(Comparison) comparison = compare(engine, request, drops_ignored, task, error);
    if (!comparison || !comparison_write_patch(comparison, send_patch, blocking, error))
        return false;
    Tine__V1__PatchPart last = TINE__V1__PATCH_PART__INIT;
    last.ignored_files = comparison->ignored_count;
    return last.ignored_files == 0 || blocking_call_send(blocking, &last.base, error);
}

static bool send_tree_part(const Agent__TreePart *part, void *blocking, GError **error)
{
    return blocking_call_send(blocking, &part->base, error);
}

static bool extract(Engine *engine, const void *message, BlockingCall *blocking, Task *task,
                    GError **error)
{
    const Tine__V1__ExtractRequest *request = message;
    g_autofree char *path = path_from_api(request->path, error);
    const ExtractOptions options = {
        .source = request->source,
        .path = path,
        .follow = request->follow,
        .disk_only = request->disk_only,
        .holes = request->holes,
        .attributes = request->attributes,
    };
    return path && engine_extract(engine, &options, send_tree_part, blocking, task, error);
}

/* Explore and Bisect */

static void rules_clear(BranchOptions *rules)
{
    g_hash_table_unref(rules->environment);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BranchOptions, rules_clear)

/* Borrows the strings. */
static BranchOptions rules_from_api(const Tine__V1__BranchOptions *given, const char *check)
{
    static const Tine__V1__BranchOptions defaults = TINE__V1__BRANCH_OPTIONS__INIT;
    given = given ?: &defaults;
    BranchOptions rules = {
        .check = text_or_null(check),
        .environment = g_hash_table_new(g_str_hash, g_str_equal),
        .directory = given->directory,
        .user = given->user,
        .timeout_ms = given->timeout_ms,
        .jobs = given->jobs,
        .policy = {policy_from_api(given->policy), given->no_network},
    };
    for (size_t i = 0; i < given->n_environment; i++)
        g_hash_table_insert(rules.environment, given->environment[i]->key,
                            given->environment[i]->value);
    return rules;
}

static Tine__V1__BranchStatus status_to_api(const Outcome *outcome)
{
    static const Tine__V1__BranchStatus statuses[] = {
        [OUTCOME_CANCELLED] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_CANCELLED,
        [OUTCOME_PASSED] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_PASSED,
        [OUTCOME_FAILED] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_FAILED,
        [OUTCOME_TIMED_OUT] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_TIMED_OUT,
        [OUTCOME_ERROR] = TINE__V1__BRANCH_STATUS__BRANCH_STATUS_ERROR,
    };
    return statuses[outcome->status];
}

static ProtobufCBinaryData output_to_api(const Outcome *outcome)
{
    const GByteArray *output = outcome->output;
    return (ProtobufCBinaryData){output->len, g_memdup2(output->data, output->len)};
}

static Tine__V1__Branch *branch_to_api(const Outcome *outcome, const char *command)
{
    Tine__V1__Branch *branch = message_new(&tine__v1__branch__descriptor);
    branch->number = outcome->number;
    branch->command =
        g_utf8_substring(command, 0, MIN(g_utf8_strlen(command, -1), MAX_COMMAND_CHARACTERS));
    branch->status = status_to_api(outcome);
    if (outcome->exit_status >= 0) {
        branch->ended_case = TINE__V1__BRANCH__ENDED_EXIT_STATUS;
        branch->exit_status = outcome->exit_status;
    }
    if (outcome->has_score) {
        branch->scored_case = TINE__V1__BRANCH__SCORED_SCORE;
        branch->score = outcome->score;
    }
    branch->elapsed_ms = outcome->elapsed_ms;
    branch->output = output_to_api(outcome);
    branch->dropped_bytes = outcome->dropped_bytes;
    branch->detail = text_to_api(outcome->detail ?: "");
    branch->snapshot = text_to_api(outcome->end ? outcome->end->name : "");
    return branch;
}

static void *explore(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__ExploreRequest *request = message;
    g_auto(BranchOptions) rules = rules_from_api(request->options, request->check);
    rules.score = text_or_null(request->score);
    const ExploreOptions options = {
        .source = request->source,
        .attempts = (const char *const *)request->tries,
        .count = request->n_tries,
        .rules = rules,
        .keep = request->keep,
        .first = request->first,
        .promote = request->promote,
    };
    g_autoptr(Exploration) exploration = engine_explore(engine, &options, task, error);
    if (!exploration)
        return NULL;

    Tine__V1__Exploration *response = message_new(&tine__v1__exploration__descriptor);
    response->origin = text_to_api(exploration->origin ? exploration->origin->name : "");
    response->replaced = text_to_api(exploration->replaced ? exploration->replaced->name : "");
    response->promoted = exploration->promoted;
    response->n_branches = exploration->outcomes->len;
    response->branches = g_new(Tine__V1__Branch *, response->n_branches);
    for (size_t i = 0; i < response->n_branches; i++) {
        const Outcome *outcome = exploration->outcomes->pdata[i];
        response->branches[i] = branch_to_api(outcome, request->tries[outcome->number - 1]);
    }
    return response;
}

static Tine__V1__Probe *probe_to_api(const Probe *probe, bool with_output)
{
    if (!probe)
        return NULL;
    Tine__V1__Probe *shown = message_new(&tine__v1__probe__descriptor);
    if (probe->checkpoint) {
        shown->checkpoint = text_to_api(probe->checkpoint->name);
        shown->command = text_to_api(probe->checkpoint->snapshot->command);
    }
    shown->status = status_to_api(probe->outcome);
    shown->elapsed_ms = probe->outcome->elapsed_ms;
    if (with_output)
        shown->output = output_to_api(probe->outcome);
    return shown;
}

static void *bisect(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__BisectRequest *request = message;
    g_auto(BranchOptions) rules = rules_from_api(request->options, request->check);
    g_autoptr(Bisection) bisection = engine_bisect(engine, request->vm, &rules, task, error);
    if (!bisection)
        return NULL;

    Tine__V1__Bisection *response = message_new(&tine__v1__bisection__descriptor);
    response->first_failure = probe_to_api(bisection->first_failure, true);
    response->last_pass = probe_to_api(bisection->last_pass, true);
    response->checkpoints = bisection->checkpoints;
    response->n_probes = bisection->probes->len;
    response->probes = g_new(Tine__V1__Probe *, response->n_probes);
    for (size_t i = 0; i < response->n_probes; i++)
        response->probes[i] = probe_to_api(&g_array_index(bisection->probes, Probe, i), false);
    return response;
}

static const Method methods[] = {
    {"Diff", serve_on_worker, .stream = diff},
    {"Patch", serve_on_worker, .stream = patch},
    {"Extract", serve_on_worker, .stream = extract},
    {"Explore", serve_on_worker, .answer = explore},
    {"Bisect", serve_on_worker, .answer = bisect},
    {0},
};

const Service branches_service = {&tine__v1__branches__descriptor, methods};
