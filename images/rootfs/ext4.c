/* mke2fs makes the file system, libext2fs fills it, and e2fsck indexes its folders and checks it.
 *
 * Inodes and blocks are allocated in the order of the walk, so a file is contiguous and the work is
 * linear. That is also why a folder's blocks are laid out here: ext2fs_link() reads the whole
 * folder for each name. */
#include "images/rootfs/ext4.h"

#include <ext2fs/ext2fs.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/sysmacros.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/page.h"
#include "images/formats/sparse.h"
#include "images/programs/tool.h"
#include "snapshot/name.h"

/* The creation time of every disk, 2020-01-01, so that the same files give the same bytes. */
#define EXT4_TIME 1577836800

/* Returns the code of a call on libext2fs, if it failed. */
#define TRY(call) \
    do { \
        errcode_t code_ = (call); \
        if (code_) \
            return code_; \
    } while (0)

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
    BLOCK = ROOTFS_BLOCK_BYTES,
    CHUNK_BYTES = 64 * BLOCK,
    REPORT_BYTES = 16 << 20,
    ENTRY_ROOM = BLOCK - sizeof(struct ext2_dir_entry_tail),
    NANOSECONDS_MAX = 999999999,
    BYTES_PER_INODE = 16384,
};

typedef struct {
    Rootfs *rootfs;
    ext2_filsys fs;
    Task *task;
    uint64_t written_bytes;
    uint64_t content_bytes;
    ext2_ino_t last_inode;
    blk64_t last_block;
    GString *path; /* of the inode being written */
    _Alignas(BLOCK) uint8_t buffer[CHUNK_BYTES];
} Writer;

/* An inode on the disk, while it gets its blocks. */
typedef struct {
    ext2_ino_t number;
    union {
        struct ext2_inode small;
        struct ext2_inode_large large;
    };
    ext2_extent_handle_t extents;
} DiskInode;

/* File content */

static errcode_t block_add(Writer *writer, DiskInode *disk_inode, blk64_t index, blk64_t *block)
{
    TRY(ext2fs_new_block2(writer->fs, writer->last_block, NULL, block));
    ext2fs_block_alloc_stats2(writer->fs, *block, +1);
    writer->last_block = *block;
    if ((writer->written_bytes += BLOCK) % REPORT_BYTES == 0)
        task_report(writer->task, "Writing the disk", writer->written_bytes, writer->content_bytes);
    TRY(ext2fs_iblk_add_blocks(writer->fs, &disk_inode->small, 1));
    return ext2fs_extent_set_bmap(disk_inode->extents, index, *block, 0);
}

static errcode_t write_block(Writer *writer, DiskInode *disk_inode, blk64_t index, const void *data)
{
    blk64_t block;
    TRY(block_add(writer, disk_inode, index, &block));
    return io_channel_write_blk64(writer->fs->io, block, 1, data);
}

static errcode_t write_content(Writer *writer, DiskInode *disk_inode, const Inode *file)
{
    int fd = rootfs_spool_fd(writer->rootfs);
    uint64_t limit = (file->spool_offset + file->size_bytes + BLOCK - 1) / BLOCK * BLOCK;
    for (uint64_t start = file->spool_offset, end = start; start < limit;) {
        if (start >= end && !sparse_find_data(fd, &start, &end, limit))
            return errno;
        start -= start % BLOCK;
        size_t size = MIN((end - start + BLOCK - 1) / BLOCK * BLOCK, CHUNK_BYTES);
        if (!file_read_at(fd, writer->buffer, size, start))
            return errno;
        for (size_t at = 0; at < size; at += BLOCK, start += BLOCK)
            if (!bytes_are_zero(writer->buffer + at, BLOCK))
                TRY(write_block(writer, disk_inode, (start - file->spool_offset) / BLOCK,
                                writer->buffer + at));
    }
    return ext2fs_inode_size_set(writer->fs, &disk_inode->small, (ext2_off64_t)file->size_bytes);
}

/* Folders */

/* The block of entries in the writer's buffer. */
typedef struct {
    struct ext2_dir_entry *last;
    size_t used_bytes;
} EntryBlock;

static errcode_t entries_flush(Writer *writer, DiskInode *disk_inode, EntryBlock *entries)
{
    entries->last->rec_len += ENTRY_ROOM - entries->used_bytes;
    ext2fs_initialize_dirent_tail(writer->fs, EXT2_DIRENT_TAIL(writer->buffer, BLOCK));
    entries->used_bytes = 0;
    blk64_t block;
    TRY(block_add(writer, disk_inode, disk_inode->small.i_size / BLOCK, &block));
    disk_inode->small.i_size += BLOCK;
    return ext2fs_write_dir_block4(writer->fs, block, writer->buffer, 0, disk_inode->number);
}

static errcode_t entries_add(Writer *writer, DiskInode *disk_inode, EntryBlock *entries,
                             const char *name, const Inode *inode)
{
    static const uint8_t types[(S_IFMT >> 12) + 1] = {
        [S_IFREG >> 12] = EXT2_FT_REG_FILE, [S_IFDIR >> 12] = EXT2_FT_DIR,
        [S_IFCHR >> 12] = EXT2_FT_CHRDEV,   [S_IFBLK >> 12] = EXT2_FT_BLKDEV,
        [S_IFIFO >> 12] = EXT2_FT_FIFO,     [S_IFSOCK >> 12] = EXT2_FT_SOCK,
        [S_IFLNK >> 12] = EXT2_FT_SYMLINK,
    };
    size_t length = strlen(name);
    size_t size = EXT2_DIR_REC_LEN(length);
    if (entries->used_bytes + size > ENTRY_ROOM)
        TRY(entries_flush(writer, disk_inode, entries));
    if (entries->used_bytes == 0)
        memset(writer->buffer, 0, BLOCK);
    struct ext2_dir_entry *entry = entries->last = (void *)(writer->buffer + entries->used_bytes);
    entry->inode = inode->inode;
    entry->rec_len = (uint16_t)size;
    ext2fs_dirent_set_name_len(entry, (int)length);
    ext2fs_dirent_set_file_type(entry, types[(inode->mode & S_IFMT) >> 12]);
    memcpy(entry->name, name, length);
    entries->used_bytes += size;
    return 0;
}

static errcode_t write_entries(Writer *writer, DiskInode *disk_inode, const Inode *folder,
                               const Inode *parent)
{
    EntryBlock entries = {0};
    TRY(entries_add(writer, disk_inode, &entries, ".", folder));
    TRY(entries_add(writer, disk_inode, &entries, "..", parent));
    for (GTreeNode *node = g_tree_node_first(folder->children); node; node = g_tree_node_next(node))
        TRY(entries_add(writer, disk_inode, &entries, g_tree_node_key(node),
                        ((Child *)g_tree_node_value(node))->inode));
    return entries_flush(writer, disk_inode, &entries);
}

/* Inodes */

static void disk_inode_fill(DiskInode *disk_inode, const Inode *inode)
{
    int64_t seconds = CLAMP(inode->modified.tv_sec, INT32_MIN, INT32_MAX + (INT64_C(3) << 32));
    uint32_t extra = (uint32_t)((seconds - (int32_t)seconds) >> 32) |
                     (uint32_t)CLAMP(inode->modified.tv_nsec, 0, NANOSECONDS_MAX) << 2;
    struct ext2_inode_large *disk = &disk_inode->large;
    disk->i_extra_isize = sizeof *disk - EXT2_GOOD_OLD_INODE_SIZE;
    disk->i_mode = (uint16_t)inode->mode;
    disk->i_uid = (uint16_t)inode->uid;
    disk->i_gid = (uint16_t)inode->gid;
    ext2fs_set_i_uid_high(*disk, inode->uid >> 16);
    ext2fs_set_i_gid_high(*disk, inode->gid >> 16);
    /* For a folder, 1 stands for too many to count. */
    disk->i_links_count = inode->link_count > EXT2_LINK_MAX ? 1 : (uint16_t)inode->link_count;
    disk->i_atime = disk->i_ctime = disk->i_mtime = disk->i_crtime = (uint32_t)seconds;
    disk->i_atime_extra = disk->i_ctime_extra = disk->i_mtime_extra = disk->i_crtime_extra = extra;

    if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
        /* The low half of a dev_t has ext4's encoding. */
        disk->i_block[inode->device > UINT16_MAX] = (uint32_t)inode->device;
    } else if (inode->target) {
        disk->i_size = (uint32_t)strlen(inode->target);
        if (disk->i_size < sizeof disk->i_block)
            memcpy(disk->i_block, inode->target, disk->i_size);
    }
}

static errcode_t write_blocks(Writer *writer, DiskInode *disk_inode, const Inode *inode,
                              const Inode *parent)
{
    if (inode->children)
        return write_entries(writer, disk_inode, inode, parent);
    if (!inode->target)
        return write_content(writer, disk_inode, inode);
    strncpy((char *)writer->buffer, inode->target, BLOCK + 1);
    return write_block(writer, disk_inode, 0, writer->buffer);
}

static errcode_t write_attributes(Writer *writer, const Inode *inode)
{
    struct ext2_xattr_handle *handle;
    TRY(ext2fs_xattrs_open(writer->fs, inode->inode, &handle));
    errcode_t code = 0;
    for (GTreeNode *node = g_tree_node_first(inode->attributes); node && !code;
         node = g_tree_node_next(node)) {
        size_t size;
        const void *value = g_bytes_get_data(g_tree_node_value(node), &size);
        code = ext2fs_xattr_set(handle, g_tree_node_key(node), value ?: "", size);
    }
    ext2fs_xattrs_close(&handle);
    return code;
}

static errcode_t write_inode(Writer *writer, const Inode *inode, const Inode *parent)
{
    if (!inode->children && inode->link_count > EXT2_LINK_MAX)
        return EMLINK;
    DiskInode disk_inode = {.number = inode->inode, .large = {0}};
    disk_inode_fill(&disk_inode, inode);
    TRY(ext2fs_write_inode_full(writer->fs, disk_inode.number, &disk_inode.small,
                                sizeof disk_inode.large));
    if (S_ISREG(inode->mode) || inode->children ||
        disk_inode.small.i_size >= sizeof disk_inode.small.i_block) {
        TRY(ext2fs_extent_open2(writer->fs, disk_inode.number, &disk_inode.small,
                                &disk_inode.extents));
        errcode_t code = write_blocks(writer, &disk_inode, inode, parent);
        ext2fs_extent_free(disk_inode.extents);
        TRY(code);
        TRY(ext2fs_write_inode_full(writer->fs, disk_inode.number, &disk_inode.small,
                                    sizeof disk_inode.large));
    }
    return inode->attributes ? write_attributes(writer, inode) : 0;
}

/* A folder comes after its children, whose numbers it lists. */
static errcode_t write_tree(Writer *writer, Inode *inode, const Inode *parent)
{
    if (!inode->inode) {
        TRY(ext2fs_new_inode(writer->fs, writer->last_inode, 0, NULL, &writer->last_inode));
        inode->inode = writer->last_inode;
        ext2fs_inode_alloc_stats2(writer->fs, inode->inode, +1, inode->children != NULL);
    } else if (!inode->children) {
        return 0;
    }
    size_t length = writer->path->len;
    for (GTreeNode *node = inode->children ? g_tree_node_first(inode->children) : NULL; node;
         node = g_tree_node_next(node)) {
        g_string_append_printf(writer->path, "/%s", (char *)g_tree_node_key(node));
        TRY(write_tree(writer, ((Child *)g_tree_node_value(node))->inode, inode));
        g_string_truncate(writer->path, length);
    }
    return write_inode(writer, inode, parent);
}

/* The two folders that mke2fs made are emptied, and keep their numbers. */
static errcode_t write_all(Writer *writer)
{
    Inode *root = rootfs_root(writer->rootfs);
    Inode *lost = rootfs_find(writer->rootfs, "/lost+found", false);
    writer->fs->now = EXT4_TIME;
    root->inode = EXT2_ROOT_INO;
    TRY(ext2fs_read_bitmaps(writer->fs));
    TRY(ext2fs_namei(writer->fs, root->inode, root->inode, "lost+found", &lost->inode));
    TRY(ext2fs_punch(writer->fs, root->inode, NULL, NULL, 0, ~0ULL));
    TRY(ext2fs_punch(writer->fs, lost->inode, NULL, NULL, 0, ~0ULL));
    TRY(write_tree(writer, root, root));
    return ext2fs_close_free(&writer->fs);
}

static bool fail_code(errcode_t code, const char *path, GError **error)
{
    if (code == EXT2_ET_BLOCK_ALLOC_FAIL || code == EXT2_ET_INODE_ALLOC_FAIL)
        return fail(error, TINE_ERROR_EXHAUSTED, "its files do not fit; give a larger --disk");
    g_autofree char *quoted = name_quote(*path ? path : "/");
    if (code == EXT2_ET_EA_NO_SPACE)
        return fail(error, TINE_ERROR_UNSUPPORTED, "%s: its attributes take more than ext4's 4 KiB",
                    quoted);
    initialize_ext2_error_table();
    return fail(error, code == ENOSPC ? TINE_ERROR_EXHAUSTED : TINE_ERROR_FAILED,
                "cannot write %s to the disk: %s", quoted, error_message(code));
}

/* Each inode must have its `link_count`, and /lost+found must be a folder. `content_bytes` is for
 * progress. */
static bool ext4_fill(Rootfs *rootfs, const char *path, uint64_t content_bytes, Task *task,
                      GError **error)
{
    g_autoptr(GString) current = g_string_new(NULL);
    Writer writer = {
        .rootfs = rootfs, .task = task, .content_bytes = content_bytes, .path = current};
    task_report(task, "Writing the disk", 0, content_bytes);
    errcode_t code =
        ext2fs_open(path, EXT2_FLAG_RW | EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &writer.fs)
            ?: write_all(&writer);
    if (writer.fs)
        ext2fs_free(writer.fs);
    return !code || fail_code(code, current->str, error);
}

/* The whole disk */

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
