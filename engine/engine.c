/* Puts an engine together: the core, and the work that runs in its background. */
#include "engine/engine.h"

#include <sys/resource.h>

#include "engine/background/background.h"
#include "engine/host/process.h"
#include "engine/network/past-revocations.h"

enum {
    /* For a guest that is rebooting as the engine stops. */
    CLOSE_GRACE_MS = 30 * 1000,
    MAX_OPEN_FILES = 65536,
};

typedef struct {
    GSource *reaper;
    Scheduler *scheduler;
    Collector *collector;
    HealthCheck health_check;
    PoolRefill pool_refill;
} Background;

void engine_prepare_process(void)
{
    /* Only libvirt's errors are worth logging: it warns of our QEMU options at every start. */
    g_setenv("LIBVIRT_DEBUG", "error", false);

    /* libvirt fails on a folder that `su` left from another user, or that a logout removed. */
    const char *session_folder = g_getenv("XDG_RUNTIME_DIR");
    if (session_folder && access(session_folder, W_OK) < 0)
        g_unsetenv("XDG_RUNTIME_DIR");

    /* Each VM takes about ten descriptors. */
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, MAX_OPEN_FILES));
    setrlimit(RLIMIT_NOFILE, &limit);
}

static void on_vm_event(const char *vm_id, VmEvent event, void *background)
{
    vm_events_schedule(((Background *)background)->scheduler, vm_id, event);
}

static void on_schedule_changed(void *background)
{
    timers_start(((Background *)background)->scheduler);
}

static void on_entry_removed(void *background)
{
    collector_note_garbage(((Background *)background)->collector);
}

static void on_pool_changed(void *data)
{
    Background *background = data;
    pool_refill_request(&background->pool_refill, background->scheduler);
}

static int64_t resume_hibernated(const Work *work)
{
    engine_resume_hibernated(work->engine, work->task);
    return TIME_NEVER;
}

Engine *engine_open(const char *home, GMainContext *loop, GError **error)
{
    Engine *engine = recovery_check_descriptors(0, error) ? engine_new(home, loop, error) : NULL;
    if (!engine)
        return NULL;
    Scheduler *scheduler = scheduler_new(engine);
    Background *background = g_new(Background, 1);
    *background =
        (Background){process_reap_orphans(loop), scheduler, collector_new(engine), {0}, {0}};
    engine_set_listener(engine, (EngineListener){on_vm_event, on_schedule_changed, on_entry_removed,
                                                 on_pool_changed, background});

    past_revocations_apply(engine_catalog(engine), home_audit(engine_home(engine)));
    if (!recovery_run(engine, scheduler, error)) {
        engine_close(engine);
        return NULL;
    }
    scheduler_add(scheduler, resume_hibernated, NULL, NULL, 0);
    timers_start(scheduler);
    collector_start(background->collector, scheduler);
    health_check_start(&background->health_check, scheduler);
    pool_refill_start(&background->pool_refill, scheduler);
    return engine;
}

void engine_close(Engine *engine)
{
    g_autofree Background *background = engine_listener(engine)->data;
    engine_refuse_starts(engine);
    scheduler_stop(background->scheduler);
    lock_table_drain(engine_locks(engine), CLOSE_GRACE_MS);
    scheduler_wait(background->scheduler);

    engine_free(engine); /* its VMs report events until now */
    scheduler_free(background->scheduler);
    collector_free(background->collector);
    g_free(background->health_check.last_failure);
    g_source_destroy(background->reaper);
    g_source_unref(background->reaper);
}
