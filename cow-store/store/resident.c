#include "cow-store/store/resident.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "cow-store/store/database-private.h"

/* LMDB does not say where its map lies, so it is looked up among the process's read-only shared
 * mappings. Dropping the pages of any such mapping changes nothing that it reads. */
void database_shed_pages(Database *database)
{
    struct stat status;
    g_autofree char *maps = NULL;
    if (fstat(database->fd, &status) < 0 ||
        !g_file_get_contents("/proc/self/maps", &maps, NULL, NULL))
        return;

    g_autofree char *inode = g_strdup_printf(" %ju ", (uintmax_t)status.st_ino);
    for (char *rest = maps, *line; (line = strsep(&rest, "\n")) && *line;) {
        uintptr_t from = g_ascii_strtoull(line, &line, 16);
        uintptr_t to = g_ascii_strtoull(line + 1, &line, 16);
        if (g_str_has_prefix(line, " r--s ") && strstr(line, inode))
            madvise((void *)from, to - from, MADV_DONTNEED);
    }
}
