#include "guest-agent/scan/git.h"

#include <fcntl.h>
#include <string.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/files/walk.h"
#include "guest-agent/scan/files.h"

/* Takes only the first `length` bytes of `folder`. Free with free(). */
static char *join_part(const char *folder, size_t length, const char *name)
{
    char *path;
    return allocated(asprintf(&path, "%.*s/%s", (int)length, folder, name) < 0 ? NULL : path);
}

static char *join(const char *folder, const char *name)
{
    return join_part(folder, strlen(folder), name);
}

/* The folder that a file names after `prefix`, relative to the file's own, or else `fallback`. */
static char *read_pointer(const char *path, const char *prefix, const char *fallback)
{
    char text[PATH_MAX] = "";
    struct stat status;
    bool is_file = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    scoped_fd fd = is_file ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0 ||
        strncmp(text, prefix, strlen(prefix)) != 0)
        return allocated(strdup(fallback));
    text[strcspn(text, "\r\n")] = '\0';
    const char *target = text + strlen(prefix);
    return *target == '/' ? allocated(strdup(target))
                          : join_part(path, (size_t)(strrchr(path, '/') - path), target);
}

static bool report(const char *folder, const char *dot_git, const char *name, Failure *failure)
{
    scoped_memory char *path = join(folder, name);
    scoped_memory char *shown = join(dot_git, name);
    return survey_git_file(path, shown, failure);
}

/* An index may keep most of its entries in one of these. */
static bool report_shared_indexes(const char *folder, const char *dot_git, Failure *failure)
{
    DIR *directory = directory_open(AT_FDCWD, folder, true);
    if (!directory)
        return true;
    bool reported = true;
    for (const char *name; reported && (name = directory_next(directory));)
        if (strncmp(name, "sharedindex.", strlen("sharedindex.")) == 0)
            reported = report(folder, dot_git, name, failure);
    closedir(directory);
    return reported;
}

/* A linked worktree has its own index, and shares the rest. */
static bool report_repository(const char *dot_git, Failure *failure)
{
    scoped_memory char *own = read_pointer(dot_git, "gitdir: ", dot_git);
    scoped_memory char *pointer = join(own, "commondir");
    scoped_memory char *common = read_pointer(pointer, "", own);
    return report(own, dot_git, "HEAD", failure) && report(own, dot_git, "index", failure) &&
           report(common, dot_git, "config", failure) &&
           report(common, dot_git, "info/exclude", failure) &&
           report_shared_indexes(own, dot_git, failure);
}

bool survey_git_name(const char *path, Failure *failure)
{
    const char *name = strrchr(path, '/') + 1;
    if (strcmp(name, ".git") == 0)
        return report_repository(path, failure);
    /* Git follows no symlink to one. */
    struct stat status;
    return strcmp(name, ".gitignore") != 0 || lstat(path, &status) < 0 || S_ISLNK(status.st_mode) ||
           survey_git_file(path, path, failure);
}

bool survey_git_above(const char *path, Failure *failure)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        scoped_memory char *dot_git = join_part(path, (size_t)(slash - path), ".git");
        scoped_memory char *rules = join_part(path, (size_t)(slash - path), ".gitignore");
        if (!survey_git_name(dot_git, failure) || !survey_git_name(rules, failure))
            return false;
    }
    return true;
}
