/* How many descriptors the process may open. The usual soft limit is only 1,024. */
#pragma once

#include <sys/resource.h>

static inline void descriptor_limit_raise(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}
