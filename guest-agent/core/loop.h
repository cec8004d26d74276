/* The agent's one event loop. It never waits on anything but its epoll.
 *
 * A job is woken and then does all that it can, so waking one needlessly is harmless. Descriptors
 * are edge-triggered: a job that stops before EAGAIN must see to its own next wake-up.
 *
 * One lock guards the loop and all that its jobs touch. The loop holds it unless it is waiting, and
 * other threads take it to call any of this. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* Set the first two, and zero the rest. */
typedef struct Job {
    void (*run)(void *data);
    void *data;
    bool woken;
    TAILQ_ENTRY(Job) in_woken;
    int64_t due_ms;
    LIST_ENTRY(Job) in_timed;
} Job;

extern pthread_mutex_t loop_mutex;

/* Takes the lock for the calling thread. */
void loop_init(void);
_Noreturn void loop_run(void);

void job_wake(Job *job);

/* At an uptime, unless it is already due to be woken sooner. */
void job_wake_at(Job *job, int64_t uptime_ms);

/* Whenever the state of `fd` changes, and once now. */
void job_watch(Job *job, int fd);

/* Stops watching `*fd`, closes it and sets it to -1. Does nothing if it is -1 already. */
void job_close_watched(int *fd);

/* Loop thread. Cancels wake-ups, so that the job can be freed once its descriptors are closed. */
void job_forget(Job *job);
