#include "cow-store/disk/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

#define BASE_FORMAT "tine disk 1\n"
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"
#define OVERLAY_PREFIX "overlay-"

typedef struct {
    char format[16];
    DiskBase base;
    PageId checksum; /* of what is before it */
} BaseFile;

static bool boot_id_read(DiskLive *live, GError **error)
{
    auto_fd int fd = open(BOOT_ID_PATH, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, live->boot_id, sizeof live->boot_id) <= 0)
        return fail_errno(error, "cannot read " BOOT_ID_PATH);
    return true;
}

/* Leaves `folder->live` NULL if the file is missing or is from another boot. */
static bool live_map(DiskFolder *folder, GError **error)
{
    DiskLive now = {0}, stored;
    if (!boot_id_read(&now, error))
        return false;
    auto_fd int fd = openat(folder->fd, "live", O_RDWR | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, &stored, sizeof stored);
    if (size < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read %s/live", folder->path);
    if (size < (ssize_t)offsetof(DiskLive, unconfirmed) ||
        memcmp(stored.boot_id, now.boot_id, sizeof now.boot_id) != 0)
        return true;
    /* The first release's file lacks the last fields, which lie in the mapped page either way. */
    if (size < (ssize_t)sizeof stored && ftruncate(fd, sizeof stored) < 0)
        g_debug("cannot extend %s/live: %s", folder->path, g_strerror(errno));

    void *live = mmap(NULL, sizeof stored, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (live == MAP_FAILED)
        return fail_errno(error, "cannot map %s/live", folder->path);
    folder->live = live;
    return true;
}

DiskFolder *disk_folder_open(const char *path, GError **error)
{
    g_autoptr(DiskFolder) folder = g_new0(DiskFolder, 1);
    folder->path = g_canonicalize_filename(path, NULL);
    folder->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0) {
        fail_errno(error, "cannot open the disk %s", path);
        return NULL;
    }
    return live_map(folder, error) ? g_steal_pointer(&folder) : NULL;
}

void disk_folder_free(DiskFolder *folder)
{
    if (folder->live)
        munmap(folder->live, sizeof *folder->live);
    fd_clear(&folder->fd);
    g_free(folder->path);
    g_free(folder);
}

bool disk_folder_make_live(DiskFolder *folder, uint64_t active_overlay, GError **error)
{
    DiskLive live = {.active_overlay = active_overlay};
    g_autofree char *path = g_build_filename(folder->path, "live", NULL);
    return boot_id_read(&live, error) && file_replace(path, &live, sizeof live, false, error) &&
           live_map(folder, error);
}

bool disk_folder_read_base(const DiskFolder *folder, DiskBase *base, GError **error)
{
    BaseFile file = {0};
    auto_fd int fd = openat(folder->fd, "base", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, &file, sizeof file) < 0)
        return fail_errno(error, "cannot read %s/base", folder->path);
    PageId checksum = page_id_of(&file, offsetof(BaseFile, checksum));
    if (strncmp(file.format, BASE_FORMAT, sizeof file.format) != 0 ||
        !page_id_equal(&checksum, &file.checksum))
        return fail(error, TINE_ERROR_DAMAGED, "%s/base is damaged, or of an unknown format",
                    folder->path);
    *base = file.base;
    return true;
}

static BaseFile base_encode(const DiskBase *base)
{
    BaseFile file = {BASE_FORMAT, *base, {{0}}};
    file.checksum = page_id_of(&file, offsetof(BaseFile, checksum));
    return file;
}

bool disk_folder_write_first_base(const DiskFolder *folder, const DiskBase *base, GError **error)
{
    BaseFile file = base_encode(base);
    auto_fd int fd = openat(folder->fd, "base", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !file_write(fd, &file, sizeof file))
        return fail_errno(error, "cannot write %s/base", folder->path);
    return true;
}

bool disk_folder_sync(const DiskFolder *folder, GError **error)
{
    const char *names[] = {"base", ".", ".."};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        auto_fd int fd = openat(folder->fd, names[i], O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fsync(fd) < 0)
            return fail_errno(error, "cannot sync %s/%s", folder->path, names[i]);
    }
    return true;
}

bool disk_folder_write_base(const DiskFolder *folder, const DiskBase *base, GError **error)
{
    BaseFile file = base_encode(base);
    g_autofree char *path = g_build_filename(folder->path, "base", NULL);
    return file_replace(path, &file, sizeof file, true, error);
}

/* directory_list() will not do: a list that failed must not pass for a disk without overlays. */
GArray *disk_folder_list_overlays(const DiskFolder *folder, uint64_t first, uint64_t end,
                                  GError **error)
{
    g_autofree struct dirent **entries = NULL;
    int count = scandirat(folder->fd, ".", &entries, NULL, versionsort);
    if (count < 0) {
        fail_errno(error, "cannot list %s", folder->path);
        return NULL;
    }
    GArray *numbers = g_array_new(false, false, sizeof(uint64_t));
    for (int i = 0; i < count; i++) {
        g_autofree struct dirent *entry = entries[i];
        guint64 number;
        if (g_str_has_prefix(entry->d_name, OVERLAY_PREFIX) &&
            g_ascii_string_to_unsigned(entry->d_name + strlen(OVERLAY_PREFIX), 10, first,
                                       UINT64_MAX, &number, NULL) &&
            number < end)
            g_array_append_val(numbers, number);
    }
    if (!file_is_deleted(folder->fd))
        return numbers;
    g_array_unref(numbers);
    fail(error, TINE_ERROR_DAMAGED,
         "%s has been deleted, with all that was written to that disk since its latest snapshot",
         folder->path);
    return NULL;
}

char *overlay_name(uint64_t number)
{
    return g_strdup_printf(OVERLAY_PREFIX "%" PRIu64, number);
}
