/* Cleanup by scope, for what GLib 2.74 does not cover. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <unistd.h>

/* Closes `*fd` if it is open, and leaves errno alone. */
static inline void fd_clear(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

/* `auto_fd int fd = open(...);` Hand it on with g_steal_fd(). */
#define auto_fd __attribute__((cleanup(fd_clear)))

static inline pthread_mutex_t *scope_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void scope_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds `mutex` to the end of the block. Locks are pthreads', which ThreadSanitizer can see. */
#define LOCK_SCOPE(mutex) \
    __attribute__((cleanup(scope_unlock), unused)) pthread_mutex_t *G_PASTE(lock_, __LINE__) = \
        scope_lock(mutex)
