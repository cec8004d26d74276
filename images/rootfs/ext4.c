/* mke2fs makes the file system, libext2fs fills it, and e2fsck indexes its folders and checks it.
 */
#include "images/rootfs/ext4.h"

#include <fcntl.h>
#include <inttypes.h>

#include "cow-store/base/scope.h"
#include "images/rootfs/ext4-writer.h"
#include "images/sparse.h"
#include "images/tool.h"

/* By their paths, since an ordinary user's PATH does not have them. */
#define MKE2FS "/sbin/mke2fs"
#define E2FSCK "/sbin/e2fsck"

/* Spelt out, since the host's defaults may be newer than a guest's kernel or tools. */
#define FEATURES \
    "none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,has_journal," \
    "huge_file,large_file,metadata_csum,resize_inode,sparse_super"
#define UUID "74696e65-726f-4f74-8000-000000000001"

#define GIB (UINT64_C(1) << 30)
#define DEFAULT_SIZE_BYTES (8 * GIB)
#define MAX_SIZE_BYTES (1024 * GIB)

enum {
    BYTES_PER_INODE = 16384
};

typedef struct {
    uint64_t inodes;
    uint64_t bytes;
} Usage;

/* Also counts each inode's links. */
static void measure(const Rootfs *rootfs, Inode *inode, Usage *usage)
{
    if (inode->link_count++ > 0)
        return;
    usage->inodes++;
    uint64_t limit = inode->spool_offset + inode->size_bytes;
    for (uint64_t start = inode->spool_offset, end;
         start < limit && sparse_find_data(rootfs_spool_fd(rootfs), &start, &end, limit);
         start = end)
        usage->bytes += (end - start + ROOTFS_BLOCK_BYTES - 1) & -(uint64_t)ROOTFS_BLOCK_BYTES;
    if (!inode->children)
        return;

    usage->bytes += ROOTFS_BLOCK_BYTES;
    inode->link_count++;
    for (GTreeNode *node = g_tree_node_first(inode->children); node;
         node = g_tree_node_next(node)) {
        Inode *child = ((Child *)g_tree_node_value(node))->inode;
        inode->link_count += child->children != NULL;
        measure(rootfs, child, usage);
    }
}

static bool run(const char *const *argv, Task *task, GError **error)
{
    char *environment[] = {"E2FSPROGS_FAKE_TIME=" G_STRINGIFY(EXT4_TIME),
                           "E2FSCK_TIME=" G_STRINGIFY(EXT4_TIME), NULL};
    Tool tool = {.name = strrchr(argv[0], '/') + 1, .argv = argv, .environment = environment};
    return tool_run(&tool, task, error);
}

/* Inode tables are zeroed now, or every VM would write them in its first minutes. */
static bool format(const char *path, uint64_t size_bytes, const Usage *usage, Task *task,
                   GError **error)
{
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0)
        return fail_errno(error, "cannot make %s", path);
    g_autofree char *inodes =
        g_strdup_printf("-N%" PRIu64, MAX(size_bytes / BYTES_PER_INODE, 2 * usage->inodes));
    return run((const char *[]){MKE2FS, "-q", "-text4", "-b4096", "-I256", inodes, ("-O" FEATURES),
                                ("-U" UUID),
                                ("-Elazy_itable_init=0,root_owner=0:0,hash_seed=" UUID), path,
                                NULL},
               task, error);
}

static bool fail_too_small(uint64_t size_bytes, GError **error)
{
    g_autofree char *size = g_format_size_full(size_bytes, G_FORMAT_SIZE_IEC_UNITS);
    return fail(error, TINE_ERROR_EXHAUSTED, "its files do not fit in %s; give a larger --disk",
                size);
}

bool ext4_make(Rootfs *rootfs, const char *path, uint64_t size_bytes, Task *task, GError **error)
{
    if (!rootfs_make(rootfs, "/lost+found", S_IFDIR | 0700, error))
        return false;
    Usage usage = {0};
    measure(rootfs, rootfs_root(rootfs), &usage);
    if (size_bytes == 0)
        size_bytes = CLAMP((2 * usage.bytes / GIB + 1) * GIB, DEFAULT_SIZE_BYTES, MAX_SIZE_BYTES);
    if (usage.bytes > size_bytes)
        return fail_too_small(size_bytes, error);

    return format(path, size_bytes, &usage, task, error) &&
           ext4_fill(rootfs, path, usage.bytes, task, error) &&
           run((const char *[]){E2FSCK, "-fpD", path, NULL}, task, error);
}
