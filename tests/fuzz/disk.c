/* A disk's folder as a power cut or damage may leave it, and what QEMU sends the disk server. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "cow-store/nbd/session.h"
#include "tests/fuzz/fuzz.h"

#define EXPORT_NAME "00000000000000000000000000000000"

enum {
    DISK_BYTES = 128 * PAGE_BYTES
};

static Disk *fresh_disk(void)
{
    g_autofree char *path = scratch_path("disk");
    Tree zeros = tree_empty(DISK_BYTES);
    g_assert_true(disk_delete(path, NULL));
    Disk *disk = disk_begin(path, &zeros, NULL);
    g_assert_nonnull(disk);
    return disk;
}

static Store *open_store(void)
{
    g_autofree char *path = scratch_path("store");
    Store *store = store_open(path, NULL);
    g_assert_nonnull(store);
    return store;
}

static void overwrite(const char *name, uint64_t offset, Input content)
{
    g_autofree char *path = scratch_path(name);
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    g_assert_true(file_write_at(fd, content.bytes, content.size, offset));
}

/* What to write over "base" and "live", each after a byte of offset and one of size. Then the mark
 * and the log of the first overlay. */
void fuzz_disk_folder(Input input)
{
    static Store *store;
    store = store ?: open_store();
    disk_free(fresh_disk());
    const char *names[] = {"disk/base", "disk/live"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        uint64_t offset = input_take_number(&input, 1);
        overwrite(names[i], offset, input_take(&input, input_take_number(&input, 1)));
    }
    overwrite("disk/overlay-1", DISK_BYTES, input_take(&input, sizeof(uint64_t)));
    overwrite("disk/overlay-1", DISK_BYTES + PAGE_BYTES, input);

    g_autofree char *path = scratch_path("disk");
    g_autoptr(GError) error = NULL;
    g_autoptr(Disk) disk = disk_open(path, &error);
    assert_outcome(disk, error);
    if (!disk)
        return;
    disk_flush(disk, NULL);
    disk_seal(disk);
    g_autoptr(Ingest) ingest = ingest_new(store);
    Tree tree;
    if (disk_ingest(disk, ingest, &tree, NULL))
        g_assert_cmpuint(tree.size_bytes, ==, DISK_BYTES);
}

static void ignore_complaint(const char *text)
{
}

static DiskServer *start_server(const char *exports)
{
    store_free(open_store());
    g_autofree char *store = scratch_path("store");
    DiskServer *server = disk_server_new(store, exports, NULL);
    g_assert_nonnull(server);
    return server;
}

static void export_fresh_disk(const char *exports)
{
    g_autoptr(Disk) disk = fresh_disk();
    g_autofree char *name = export_create(exports, DISK_BYTES, NULL);
    g_assert_true(export_bind(exports, name, disk, NULL));
    g_autofree char *random = g_build_filename(exports, name, NULL);
    g_autofree char *known = g_build_filename(exports, EXPORT_NAME, NULL);
    g_assert_no_errno(rename(random, known));
}

/* All that a client sends. It reads no reply, and so counts as gone once its socket is full. */
void fuzz_nbd(Input input)
{
    static DiskServer *server;
    static PipePool *pipes;
    g_autofree char *exports = scratch_path("exports");
    server = server ?: start_server(exports);
    pipes = pipes ?: pipe_pool_new();
    export_fresh_disk(exports);

    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends));
    auto_fd int client = ends[0];
    auto_fd int served = ends[1];
    g_assert_true(file_write(client, input.bytes, input.size));
    shutdown(client, SHUT_WR);

    GPrintFunc complain = g_set_printerr_handler(ignore_complaint);
    nbd_session_run(server, served, pipes);
    g_set_printerr_handler(complain);
}
