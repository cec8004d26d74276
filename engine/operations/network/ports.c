#include "engine/operations/network/ports.h"

#include <unistd.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "engine/core/job.h"
#include "engine/network/forward/forward.h"

enum {
    MAX_FORWARDS = 256
};

static bool is_unix(const char *address)
{
    return g_str_has_prefix(address, FORWARD_UNIX_PREFIX);
}

static bool is_missing(const char *address)
{
    return is_unix(address) && access(address + strlen(FORWARD_UNIX_PREFIX), F_OK) < 0;
}

static bool is_elsewhere(const char *address, const char *sockets)
{
    if (!is_unix(address))
        return false;
    g_autofree char *folder = g_path_get_dirname(address + strlen(FORWARD_UNIX_PREFIX));
    return !g_str_equal(folder, sockets) && !paths_are_same(folder, sockets);
}

/* A copy of a home must not take over the original's sockets. */
static bool prepare_socket(const char *address, const char *sockets, GError **error)
{
    return directory_make(sockets, 0700, error) &&
           (!is_elsewhere(address, sockets) ||
            fail(error, TINE_ERROR_INVALID, "%s is in another home; add the forward again",
                 address));
}

/* Returns the address that it got. */
static char *listen_on(Job *job, const Record__Forward *wanted, GError **error)
{
    Platform *platform = engine_platform(job->engine);
    if (is_missing(wanted->address))
        g_hash_table_remove(job->vm->forwards, wanted->address);
    if (g_hash_table_contains(job->vm->forwards, wanted->address))
        return wanted->address;
    g_autofree char *sockets = home_path(platform->home, HOME_FORWARDS, NULL);
    if (is_unix(wanted->address) && !prepare_socket(wanted->address, sockets, error))
        return NULL;
    Forward *forward = forward_open(platform->loop, job->vm->link, wanted->port, wanted->address,
                                    wanted->shared, error);
    if (!forward)
        return NULL;
    char *address = g_strdup(forward_get_address(forward));
    g_hash_table_replace(job->vm->forwards, address, forward);
    return address;
}

static void open_forward(Job *job, const Record__Forward *forward)
{
    g_autoptr(GError) error = NULL;
    listen_on(job, forward, &error);
    if (error)
        g_warning("cannot forward to '%s': %s", job->entry->name, error->message);
}

void job_open_forwards(Job *job)
{
    for (size_t i = 0; i < job->entry->vm->n_forwards; i++)
        open_forward(job, job->entry->vm->forwards[i]);
}

/* Whether `address` is what `wanted` would give, with any port where that asks for port 0. */
static bool address_fits(const char *address, const char *wanted)
{
    if (!is_unix(wanted) && g_str_has_suffix(wanted, ":0"))
        return strncmp(address, wanted, strlen(wanted) - 1) == 0;
    return g_str_equal(address, wanted);
}

static const Record__Forward *find_forward(const Record__Vm *vm, const Record__Forward *wanted)
{
    for (size_t i = 0; i < vm->n_forwards; i++) {
        const Record__Forward *forward = vm->forwards[i];
        if (forward->port == wanted->port && forward->shared == wanted->shared &&
            address_fits(forward->address, wanted->address))
            return forward;
    }
    return NULL;
}

/* Also if that forward could not be opened. */
static bool has_address(const Record__Vm *vm, const char *address)
{
    for (size_t i = 0; i < vm->n_forwards; i++)
        if (g_str_equal(vm->forwards[i]->address, address))
            return true;
    return false;
}

/* The VM's forwards but those to `port`. The array borrows them. */
static GPtrArray *forwards_except(const Record__Vm *vm, uint32_t port)
{
    GPtrArray *forwards = g_ptr_array_new();
    for (size_t i = 0; i < vm->n_forwards; i++)
        if (vm->forwards[i]->port != port)
            g_ptr_array_add(forwards, vm->forwards[i]);
    return forwards;
}

static bool commit_forwards(Job *job, GPtrArray *forwards, GError **error)
{
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    draft.vm.forwards = (Record__Forward **)forwards->pdata;
    draft.vm.n_forwards = forwards->len;
    return job_commit(job, &draft, error);
}

bool entry_lacks_socket(const Entry *entry)
{
    for (size_t i = 0; i < entry->vm->n_forwards; i++)
        if (is_missing(entry->vm->forwards[i]->address))
            return true;
    return false;
}

static bool bring_sockets_home(Job *job, GError **error)
{
    g_autofree char *sockets = home_path(engine_home(job->engine), HOME_FORWARDS, NULL);
    g_autoptr(GPtrArray) forwards = forwards_except(job->entry->vm, 0);
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < forwards->len; i++) {
        Record__Forward forward = *(Record__Forward *)forwards->pdata[i];
        if (!is_elsewhere(forward.address, sockets))
            continue;
        g_autofree char *name = g_path_get_basename(forward.address);
        forward.address = g_strconcat(FORWARD_UNIX_PREFIX, sockets, "/", name, NULL);
        forwards->pdata[i] = g_memdup2(&forward, sizeof forward);
        g_ptr_array_add(copies, forward.address);
        g_ptr_array_add(copies, forwards->pdata[i]);
    }
    return copies->len == 0 || commit_forwards(job, forwards, error);
}

void job_restore_sockets(Job *job)
{
    g_autoptr(GError) error = NULL;
    if (!bring_sockets_home(job, &error))
        g_warning("cannot forward to '%s': %s", job->entry->name, error->message);
    for (size_t i = 0; i < job->entry->vm->n_forwards; i++)
        if (is_missing(job->entry->vm->forwards[i]->address))
            open_forward(job, job->entry->vm->forwards[i]);
}

static const Record__Forward *add_forward(Job *job, Record__Forward wanted, GError **error)
{
    const Record__Vm *vm = job->entry->vm;
    const Record__Forward *existing = find_forward(vm, &wanted);
    if (existing)
        return listen_on(job, existing, error) ? existing : NULL;
    if (vm->n_forwards >= MAX_FORWARDS) {
        fail(error, TINE_ERROR_EXHAUSTED, "it has %d forwards already", MAX_FORWARDS);
        return NULL;
    }
    if (has_address(vm, wanted.address)) {
        fail(error, TINE_ERROR_EXISTS, "another of its forwards has the address %s",
             wanted.address);
        return NULL;
    }

    wanted.address = listen_on(job, &wanted, error);
    if (!wanted.address)
        return NULL;
    fault_point("forward.listening");
    g_autoptr(GPtrArray) forwards = forwards_except(vm, 0);
    g_ptr_array_add(forwards, &wanted);
    if (commit_forwards(job, forwards, error))
        return job->entry->vm->forwards[forwards->len - 1];
    g_hash_table_remove(job->vm->forwards, wanted.address);
    return NULL;
}

Entry *engine_add_forward(Engine *engine, const char *reference, const ForwardOptions *options,
                          const Record__Forward **forward, Task *task, GError **error)
{
    const char *listen = text_or_null(options->listen);
    if (listen && is_unix(listen)) {
        fail(error, TINE_ERROR_INVALID, "a forward's address must be HOST:PORT, not a path");
        return NULL;
    }
    g_autoptr(Job) job = forward_check_port(options->port, error)
                             ? job_begin(engine, reference, JOB_MODIFY, task, error)
                             : NULL;
    if (!job)
        return NULL;

    g_autofree char *socket_address =
        g_strdup_printf(FORWARD_UNIX_PREFIX "%s/" HOME_FORWARDS "/%.12s-%u.sock",
                        home_directory(engine_home(engine)), job->entry->id, options->port);
    Record__Forward wanted = RECORD__FORWARD__INIT;
    wanted.port = options->port;
    wanted.shared = listen != NULL;
    wanted.address = listen                 ? (char *)listen
                     : options->unix_socket ? socket_address
                                            : FORWARD_ANY_PORT;
    *forward = add_forward(job, wanted, error);
    return job_result(job, *forward != NULL, "forward to", error);
}

bool engine_remove_forward(Engine *engine, const char *reference, uint32_t port, Task *task,
                           GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    if (!job)
        return false;
    g_autoptr(Entry) before = entry_ref(job->entry);
    const Record__Vm *vm = before->vm;
    g_autoptr(GPtrArray) kept = forwards_except(vm, port);
    if (kept->len == vm->n_forwards)
        return fail(error, TINE_ERROR_NOT_FOUND, "'%s' has no forward of port %u", before->name,
                    port);
    if (!commit_forwards(job, kept, error))
        return fail_context(error, "cannot remove a forward of '%s'", before->name);
    fault_point("forward.removed");
    for (size_t i = 0; i < vm->n_forwards; i++)
        if (vm->forwards[i]->port == port)
            g_hash_table_remove(job->vm->forwards, vm->forwards[i]->address);
    return true;
}
