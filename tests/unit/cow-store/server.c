#include "tests/unit/cow-store/server.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "snapshot/memory/unix-socket.h"

/* A test that aborts would leave it holding the runner's pipes. */
static void die_with_parent(void *data)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void server_start(Server *server)
{
    g_auto(GStrv) argv = NULL;
    assert_ok(argv = disk_server_argv(g_getenv("DISK_SERVER"), server->fixture->directory,
                                      server->exports, &error));
    assert_ok(g_spawn_async_with_pipes_and_fds(
        NULL, (const char *const *)argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, die_with_parent, NULL, -1,
        -1, -1, &server->listener, &(int){DISK_SERVER_SOCKET_FD}, 1, &server->pid, NULL, NULL, NULL,
        &error));
}

static int server_stop(Server *server, int signal_number)
{
    int status;
    g_assert_no_errno(kill(server->pid, signal_number));
    g_assert_no_errno(waitpid(server->pid, &status, 0));
    return status;
}

Server *server_new(void)
{
    Server *server = g_new0(Server, 1);
    server->fixture = fixture_new();
    server->exports = fixture_path(server->fixture, "exports");
    server->socket_path = fixture_path(server->fixture, "socket");
    assert_ok((server->listener = unix_socket_listen(server->socket_path, 0600, &error)) >= 0);
    server_start(server);
    return server;
}

void server_free(Server *server)
{
    /* A refusal shows that it is up, and so takes the signal as a request. */
    g_assert_null(server_connect(server, ""));
    g_assert_cmpint(server_stop(server, SIGQUIT), ==, 0);
    fd_clear(&server->listener);
    fixture_free(server->fixture);
    g_free(server->socket_path);
    g_free(server->exports);
    g_free(server);
}

void server_kill_and_restart(Server *server)
{
    g_assert_cmpint(server_stop(server, SIGKILL), ==, SIGKILL);
    server_start(server);
}

Disk *disk_create(const char *directory, const Tree *tree, GError **error)
{
    g_autoptr(Disk) disk = disk_begin(directory, tree, error);
    if (disk && !disk_wait_durable(disk, error)) {
        disk_delete(directory, NULL);
        return NULL;
    }
    return g_steal_pointer(&disk);
}

Disk *server_create_disk(Server *server, const char *name, const Tree *tree)
{
    g_autofree char *directory = fixture_path(server->fixture, name);
    Disk *disk;
    assert_ok(disk = disk_create(directory, tree, &error));
    return disk;
}

Client *server_connect(Server *server, const char *export_name)
{
    g_autoptr(Client) client = nbd_create();
    assert_nbd(nbd_set_export_name(client, export_name));
    return nbd_connect_unix(client, server->socket_path) < 0 ? NULL : g_steal_pointer(&client);
}

Client *server_attach(Server *server, const Disk *disk)
{
    g_autofree char *name = NULL;
    assert_ok(name = export_create(server->exports, disk_base(disk).size_bytes, &error));
    assert_ok(export_bind(server->exports, name, disk, &error));
    Client *client = server_connect(server, name);
    g_assert_nonnull(client);
    return client;
}

Tree server_commit(Server *server, Disk *disk)
{
    g_autoptr(Ingest) ingest = ingest_new(server->fixture->store);
    Tree tree;
    assert_ok(disk_ingest(disk, ingest, &tree, &error));
    assert_ok(records_commit(server->fixture->store, NULL, ingest, &error));
    return tree;
}

void disk_reopen(Disk **disk)
{
    g_autofree char *directory = g_strdup(disk_directory(*disk));
    disk_free(*disk);
    assert_ok(*disk = disk_open(directory, &error));
}

void assert_client_reads(Client *client, const void *data, size_t size, uint64_t offset)
{
    g_autofree void *actual = g_malloc(size);
    assert_nbd(nbd_pread(client, actual, size, offset, 0));
    g_assert_cmpmem(actual, size, data, size);
}
