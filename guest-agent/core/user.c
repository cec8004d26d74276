#include "guest-agent/core/user.h"

#include <ctype.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>

#include "guest-agent/core/scope.h"

static bool id_parse(const char *text, uint32_t *id)
{
    char *end;
    unsigned long long number = strtoull(text, &end, 10);
    *id = (uint32_t)number;
    return isdigit((unsigned char)*text) && !*end && number < UINT32_MAX;
}

static FILE *table_open(const char *path)
{
    return fdopen(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), "r");
}

static void user_describe(User *user, const char *name, const char *home, const char *shell)
{
    user->name = allocated(strdup(name));
    user->home = allocated(strdup(home && *home ? home : "/"));
    user->shell = allocated(strdup(shell && *shell ? shell : "/bin/sh"));
}

static bool account_find(const char *name, const char *path, User *user, Failure *failure)
{
    bool numeric = id_parse(name, &user->uid);
    scoped_file *table = table_open(path);
    for (struct passwd *entry; table && (entry = fgetpwent(table));) {
        if (numeric ? entry->pw_uid == user->uid : strcmp(entry->pw_name, name) == 0) {
            user->uid = entry->pw_uid;
            user->gid = entry->pw_gid;
            user_describe(user, entry->pw_name, entry->pw_dir, entry->pw_shell);
            return true;
        }
    }
    if (strcmp(name, "root") == 0)
        user->uid = 0;
    else if (!numeric)
        return failure_set(failure, AGENT__CODE__CODE_NOT_FOUND, "the VM has no user '%s'", name);
    user->gid = user->uid;
    user_describe(user, user->uid == 0 ? "root" : name, user->uid == 0 ? "/root" : NULL, NULL);
    return true;
}

static void user_join(User *user, gid_t group)
{
    if (user->group_count == NGROUPS_MAX)
        return;
    user->groups = allocated(reallocarray(user->groups, user->group_count + 1, sizeof group));
    user->groups[user->group_count++] = group;
}

static void user_join_listed(User *user, const char *path)
{
    scoped_file *table = table_open(path);
    for (struct group *entry; table && (entry = fgetgrent(table));)
        for (char **member = entry->gr_mem; *member; member++)
            if (strcmp(*member, user->name) == 0 && entry->gr_gid != user->gid)
                user_join(user, entry->gr_gid);
}

static bool group_find(const char *name, const char *path, gid_t *group, Failure *failure)
{
    if (id_parse(name, group))
        return true;
    scoped_file *table = table_open(path);
    for (struct group *entry; table && (entry = fgetgrent(table));) {
        if (strcmp(entry->gr_name, name) == 0) {
            *group = entry->gr_gid;
            return true;
        }
    }
    return failure_set(failure, AGENT__CODE__CODE_NOT_FOUND, "the VM has no group '%s'", name);
}

bool user_find(const char *wanted, const char *passwd_path, const char *group_path, User *user,
               Failure *failure)
{
    scoped_memory char *name = allocated(strdup(wanted));
    char *group = strchrnul(name, ':');
    if (*group)
        *group++ = '\0';
    if (!account_find(*name ? name : "0", passwd_path, user, failure))
        return false;
    if (*group && !group_find(group, group_path, &user->gid, failure))
        return false;

    user_join(user, user->gid);
    if (!*group)
        user_join_listed(user, group_path);
    return true;
}

void user_clear(User *user)
{
    free(user->groups);
    free(user->name);
    free(user->home);
    free(user->shell);
}
