#include "guest-agent/files/walk.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "guest-agent/core/scope.h"

/* An open folder. These are on the heap, since a thread's stack would bound the depth. */
typedef struct Level {
    struct Level *above;
    DIR *directory;
    WalkEntry entry; /* only the lengths of its paths are valid */
} Level;

typedef struct {
    const Visitor *visitor;
    void *data;
    PathBuffer path;
    PathBuffer relative;
    Level *level;
} Walk;

const char *directory_next(DIR *directory)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return NULL;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    }
}

DIR *directory_open(int parent, const char *name, bool follow)
{
    scoped_fd fd =
        openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (directory)
        descriptor_take(&fd);
    return directory;
}

static void walk_pop(Walk *state)
{
    Level *level = state->level;
    state->level = level->above;
    closedir(level->directory);
    free(level);
}

static void walk_clear(Walk *state)
{
    while (state->level)
        walk_pop(state);
    path_buffer_clear(&state->path);
    path_buffer_clear(&state->relative);
}

static bool walk_call(Walk *state, Visit visit, WalkEntry *entry, Failure *failure)
{
    entry->path = state->path.path;
    entry->relative = state->relative.path;
    return !visit || visit(entry, state->data, failure);
}

/* True if the error in errno only means that the entry is skipped. */
static bool walk_skip_or_fail(const Walk *state, Failure *failure)
{
    return (state->level && (errno == ENOENT || state->visitor->lenient)) ||
           path_fail(failure, state->visitor->verb, state->path.path);
}

static bool walk_enter(Walk *state, int parent, const char *name, Failure *failure)
{
    bool follow = !state->level && state->visitor->follow;
    WalkEntry entry = {.parent = parent, .name = name};
    if (fstatat(parent, name, &entry.status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return walk_skip_or_fail(state, failure);
    if (!walk_call(state, state->visitor->before, &entry, failure))
        return false;
    if (!S_ISDIR(entry.status.st_mode))
        return walk_call(state, state->visitor->after, &entry, failure);

    DIR *directory = directory_open(parent, name, follow);
    if (!directory)
        return walk_skip_or_fail(state, failure);
    Level *level = allocated(malloc(sizeof *level));
    *level = (Level){state->level, directory, entry};
    state->level = level;
    return true;
}

static bool walk_step(Walk *state, Failure *failure)
{
    Level *level = state->level;
    state->path.path.len = level->entry.path.len;
    state->relative.path.len = level->entry.relative.len;
    const char *name = directory_next(level->directory);
    if (name) {
        path_buffer_join(&state->path, path_from_text(name));
        path_buffer_join(&state->relative, path_from_text(name));
        return walk_enter(state, dirfd(level->directory), name, failure);
    }
    if (errno && !walk_skip_or_fail(state, failure))
        return false;

    /* The folder's name is still valid: there has been no readdir() on its parent since. */
    WalkEntry entry = level->entry;
    walk_pop(state);
    return walk_call(state, state->visitor->after, &entry, failure);
}

bool walk(const AtPath *top, Path path, const Visitor *visitor, void *data, Failure *failure)
{
    scoped(walk_clear) Walk state = {.visitor = visitor, .data = data};
    path_buffer_join(&state.path, path);
    bool going = walk_enter(&state, top->parent, top->name, failure);
    while (going && state.level)
        going = walk_step(&state, failure);
    return going;
}

bool status_is_same_file(const struct stat *first, const struct stat *second)
{
    return first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

static Agent__FileType type_from_mode(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return AGENT__FILE_TYPE__FILE_TYPE_FILE;
    case S_IFDIR:
        return AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
    case S_IFLNK:
        return AGENT__FILE_TYPE__FILE_TYPE_SYMLINK;
    case S_IFIFO:
        return AGENT__FILE_TYPE__FILE_TYPE_FIFO;
    default:
        return AGENT__FILE_TYPE__FILE_TYPE_OTHER;
    }
}

void file_info_fill(FileInfo *info, int parent, const char *name, const struct stat *status,
                    Path path)
{
    Agent__FileInfo *message = &info->message;
    agent__file_info__init(message);
    message->path = path;
    message->type = type_from_mode(status->st_mode);
    message->mode = status->st_mode & ALLPERMS;
    message->size_bytes = status->st_size;
    message->modified_unix_s = status->st_mtim.tv_sec;
    message->modified_ns = status->st_mtim.tv_nsec;
    message->uid = status->st_uid;
    message->gid = status->st_gid;
    if (S_ISLNK(status->st_mode)) {
        ssize_t size = readlinkat(parent, name, info->target, sizeof info->target);
        message->link_target = (Path){size < 0 ? 0 : size, (uint8_t *)info->target};
    }
}
