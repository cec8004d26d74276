#include "guest-agent/core/loop.h"

#include <err.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"

enum {
    /* This bounds how long a busy job can keep the loop from its descriptors. */
    JOBS_PER_POLL = 16,
    EVENTS_PER_POLL = 64,
};

pthread_mutex_t loop_mutex = PTHREAD_MUTEX_INITIALIZER;

static int epoll;
static int wakeup_fd; /* an eventfd that other threads write to, and nobody reads */
static bool asleep;
static TAILQ_HEAD(, Job) woken = TAILQ_HEAD_INITIALIZER(woken);
static LIST_HEAD(, Job) timed;

void loop_init(void)
{
    pthread_mutex_lock(&loop_mutex);
    epoll = epoll_create1(EPOLL_CLOEXEC);
    wakeup_fd = eventfd(0, EFD_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, wakeup_fd, &event) < 0)
        err(1, "cannot make an event loop");
}

static void loop_interrupt(void)
{
    if (asleep)
        eventfd_write(wakeup_fd, 1);
    asleep = false;
}

void job_wake(Job *job)
{
    if (job->woken)
        return;
    job->woken = true;
    TAILQ_INSERT_TAIL(&woken, job, in_woken);
    loop_interrupt();
}

void job_wake_at(Job *job, int64_t uptime_ms)
{
    if (job->due_ms && job->due_ms <= uptime_ms)
        return;
    if (!job->due_ms)
        LIST_INSERT_HEAD(&timed, job, in_timed);
    job->due_ms = uptime_ms;
    loop_interrupt();
}

void job_watch(Job *job, int fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = job};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) < 0)
        err(1, "cannot watch a descriptor");
    job_wake(job);
}

/* Closing is not enough: a child that has yet to exec holds the same open file. */
void job_close_watched(int *fd)
{
    if (*fd >= 0)
        epoll_ctl(epoll, EPOLL_CTL_DEL, *fd, NULL);
    descriptor_close(fd);
}

static void job_cancel_timer(Job *job)
{
    if (job->due_ms)
        LIST_REMOVE(job, in_timed);
    job->due_ms = 0;
}

static void job_cancel_wake(Job *job)
{
    if (job->woken)
        TAILQ_REMOVE(&woken, job, in_woken);
    job->woken = false;
}

void job_forget(Job *job)
{
    job_cancel_timer(job);
    job_cancel_wake(job);
}

/* Wakes the jobs that are due, and returns how long the loop may sleep. */
static int loop_check_timers(void)
{
    int64_t sleep_ms = INT_MAX;
    int64_t now_ms = LIST_EMPTY(&timed) ? 0 : clock_uptime_ms();
    for (Job *job = LIST_FIRST(&timed), *next; job; job = next) {
        next = LIST_NEXT(job, in_timed);
        if (job->due_ms <= now_ms) {
            job_cancel_timer(job);
            job_wake(job);
        } else if (job->due_ms - now_ms < sleep_ms) {
            sleep_ms = job->due_ms - now_ms;
        }
    }
    if (!TAILQ_EMPTY(&woken))
        return 0;
    return LIST_EMPTY(&timed) ? -1 : (int)sleep_ms;
}

static void loop_poll(void)
{
    int sleep_ms = loop_check_timers();
    struct epoll_event events[EVENTS_PER_POLL];
    asleep = sleep_ms != 0;
    pthread_mutex_unlock(&loop_mutex);
    int count = epoll_wait(epoll, events, EVENTS_PER_POLL, sleep_ms);
    pthread_mutex_lock(&loop_mutex);
    asleep = false;
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            job_wake(events[i].data.ptr);
}

void loop_run(void)
{
    for (;;) {
        loop_poll();
        for (int i = 0; i < JOBS_PER_POLL && !TAILQ_EMPTY(&woken); i++) {
            Job *job = TAILQ_FIRST(&woken);
            job_cancel_wake(job);
            job->run(job->data);
        }
    }
}
