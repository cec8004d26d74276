/* Users and groups, from the files alone, since a static program has no NSS. */
#pragma once

#include <sys/types.h>

#include "guest-agent/core/failure.h"

#define USER_PASSWD_FILE "/etc/passwd"
#define USER_GROUP_FILE "/etc/group"

typedef struct {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t group_count;
    char *name;
    char *home;
    char *shell;
} User;

/* `wanted` is a name or number with an optional `:GROUP`; empty means root. A number need not be
 * listed, and `root` is always known. Fills a zeroed `user`, which is to be cleared either way.
 * One thread at a time may call. */
bool user_find(const char *wanted, const char *passwd_path, const char *group_path, User *user,
               Failure *failure);
void user_clear(User *user);
