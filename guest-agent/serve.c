#include "guest-agent/serve.h"

#include <malloc.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/server.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/life/device.h"
#include "guest-agent/life/keeper.h"
#include "guest-agent/life/replace.h"
#include "guest-agent/machine/requests.h"
#include "guest-agent/ports/connect.h"
#include "guest-agent/process/requests.h"
#include "guest-agent/process/table.h"

enum {
    /* Chunks come and go all the time, and an emulated guest pays dearly for each new page. */
    HEAP_SLACK_BYTES = 2 * 1024 * 1024,
};

/* Each is served either by steps on the loop, or by work on a thread. */
typedef struct {
    Agent__Request__KindCase kind;
    StreamStep step;
    Work work;
} Handler;

static const Handler handlers[] = {
    {AGENT__REQUEST__KIND_PING, .step = ping_step},
    {AGENT__REQUEST__KIND_PREPARE, .work = prepare_work},
    {AGENT__REQUEST__KIND_AWAIT_BOOT, .work = await_boot_work},
    {AGENT__REQUEST__KIND_POWER_OFF, .work = power_off_work},
    {AGENT__REQUEST__KIND_REPLACE, .work = replace_work},
    {AGENT__REQUEST__KIND_EXEC, .step = exec_step},
    {AGENT__REQUEST__KIND_ATTACH, .step = attach_step},
    {AGENT__REQUEST__KIND_LIST_PROCESSES, .step = list_processes_step},
    {AGENT__REQUEST__KIND_WAIT, .step = wait_step},
    {AGENT__REQUEST__KIND_KILL, .step = kill_step},
    {AGENT__REQUEST__KIND_STAT, .work = stat_work},
    {AGENT__REQUEST__KIND_LIST_FILES, .work = list_files_work},
    {AGENT__REQUEST__KIND_MAKE_DIRECTORY, .work = make_directory_work},
    {AGENT__REQUEST__KIND_MOVE, .work = move_work},
    {AGENT__REQUEST__KIND_REMOVE, .work = remove_work},
    {AGENT__REQUEST__KIND_DOWNLOAD, .work = download_work},
    {AGENT__REQUEST__KIND_UPLOAD, .work = upload_work},
    {AGENT__REQUEST__KIND_WATCH, .work = watch_work},
    {AGENT__REQUEST__KIND_CONNECT, .step = connect_step},
};

static const Handler *handler_find(const Agent__Request *request)
{
    for (size_t i = 0; i < LENGTH(handlers); i++)
        if (handlers[i].kind == request->kind_case)
            return &handlers[i];
    return NULL;
}

static void work_step(Stream *stream)
{
    worker_start(stream, handler_find(stream->request)->work);
}

static StreamStep step_choose(const Agent__Request *request)
{
    const Handler *handler = handler_find(request);
    if (!handler)
        return NULL;
    return handler->work ? work_step : handler->step;
}

void serve(void)
{
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK_BYTES);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK_BYTES);
    loop_init();
    keeper_watch();
    table_load();
    server_start(device_open(), step_choose);
    loop_run();
}
