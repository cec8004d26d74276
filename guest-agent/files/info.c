#include "guest-agent/files/info.h"

#include <unistd.h>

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

void info_fill(Info *info, int parent, const char *name, const struct stat *status, Path path)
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
