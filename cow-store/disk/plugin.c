/* The nbdkit plugin. It only translates; its callbacks carry no context, hence the globals. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <nbdkit-plugin.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "cow-store/disk/connection.h"

static char *store_directory;
static char *exports;
static DiskServer *server;

/* Logs `error`, if there is one, and returns what nbdkit expects. */
static int outcome(const GError *error)
{
    if (!error)
        return 0;
    nbdkit_error("%s", error->message);
    nbdkit_set_error(error->code == TINE_ERROR_EXHAUSTED ? ENOSPC : EIO);
    return -1;
}

static int plugin_config(const char *key, const char *value)
{
    char **option = strcmp(key, "store") == 0     ? &store_directory
                    : strcmp(key, "exports") == 0 ? &exports
                                                  : NULL;
    if (!option || *option) {
        nbdkit_error("the option '%s' is unknown or repeated", key);
        return -1;
    }
    *option = g_canonicalize_filename(value, NULL);
    return 0;
}

static int plugin_config_complete(void)
{
    if (store_directory && exports)
        return 0;
    nbdkit_error("both store= and exports= are needed");
    return -1;
}

/* Each disk takes some eight descriptors, and the usual soft limit is 1,024. */
static void descriptor_limit_raise(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void signals_arrange(void)
{
    /* nbdkit 1.32 asks for SIGTERM at its parent's exit, even without --exit-with-parent. */
    prctl(PR_SET_PDEATHSIG, 0);

    /* On these it stops serving but waits for every client to leave, which an idle guest never
     * does. Dying at once is as safe, and lets another server take over. SIGQUIT stays the orderly
     * way out, which a leak checker needs. */
    const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        signal(numbers[i], SIG_DFL);
}

/* An LMDB environment must not cross a fork. */
static int plugin_after_fork(void)
{
    g_autoptr(GError) error = NULL;
    signals_arrange();
    descriptor_limit_raise();
    server = disk_server_new(store_directory, exports, &error);
    if (!server)
        nbdkit_error("%s", error->message);
    return server ? 0 : -1;
}

static void plugin_unload(void)
{
    g_clear_pointer(&server, disk_server_free);
    g_free(store_directory);
    g_free(exports);
}

static void *plugin_open(int readonly)
{
    g_autoptr(GError) error = NULL;
    DiskConnection *connection = disk_connection_open(server, nbdkit_export_name() ?: "", &error);
    outcome(error);
    return connection;
}

static void plugin_close(void *connection)
{
    disk_connection_free(connection);
}

static int64_t plugin_get_size(void *connection)
{
    return (int64_t)disk_connection_size(connection);
}

static int plugin_can_fua(void *connection)
{
    return NBDKIT_FUA_EMULATE; /* with a flush */
}

static int plugin_pread(void *connection, void *out, uint32_t size, uint64_t offset, uint32_t flags)
{
    g_autoptr(GError) error = NULL;
    Volume *volume = disk_connection_volume(connection, &error);
    if (volume)
        volume_read(volume, out, size, offset, &error);
    return outcome(error);
}

static int plugin_pwrite(void *connection, const void *data, uint32_t size, uint64_t offset,
                         uint32_t flags)
{
    g_autoptr(GError) error = NULL;
    Volume *volume = disk_connection_volume(connection, &error);
    if (volume)
        volume_write(volume, data, size, offset, &error);
    return outcome(error);
}

static int plugin_zero(void *connection, uint32_t size, uint64_t offset, uint32_t flags)
{
    return plugin_pwrite(connection, NULL, size, offset, flags);
}

static int plugin_flush(void *connection, uint32_t flags)
{
    g_autoptr(GError) error = NULL;
    disk_connection_flush(connection, &error);
    return outcome(error);
}

static struct nbdkit_plugin plugin = {
    .name = "tine",
    .version = TINE_VERSION,
    .description = "Serves the disks of Tine's VMs",
    .config_help = "store=DIRECTORY    The store.\nexports=DIRECTORY  The exports.",
    .config = plugin_config,
    .config_complete = plugin_config_complete,
    .after_fork = plugin_after_fork,
    .unload = plugin_unload,
    .open = plugin_open,
    .close = plugin_close,
    .get_size = plugin_get_size,
    .can_fua = plugin_can_fua,
    .pread = plugin_pread,
    .pwrite = plugin_pwrite,
    .zero = plugin_zero,
    .trim = plugin_zero,
    .flush = plugin_flush,
};

struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
