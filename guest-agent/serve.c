#include "guest-agent/serve.h"

#include <malloc.h>

#include "guest-agent/core/server.h"
#include "guest-agent/files/ownership.h"
#include "guest-agent/files/requests.h"
#include "guest-agent/life/device.h"
#include "guest-agent/life/keeper.h"
#include "guest-agent/life/replace.h"
#include "guest-agent/machine/random.h"
#include "guest-agent/machine/requests.h"
#include "guest-agent/ports/connect.h"
#include "guest-agent/process/config.h"
#include "guest-agent/process/requests.h"
#include "guest-agent/process/table.h"

enum {
    /* Chunks come and go all the time, and an emulated guest pays dearly for each new page. */
    HEAP_SLACK_BYTES = 2 * 1024 * 1024,
};

static void command_step(Stream *stream)
{
    random_scan_later();
    exec_step(stream);
}

static const Handler handlers[] = {
    {AGENT__REQUEST__KIND_PING, .step = ping_step},
    {AGENT__REQUEST__KIND_PREPARE, .step = prepare_step},
    {AGENT__REQUEST__KIND_AWAIT_BOOT, .work = await_boot_work},
    {AGENT__REQUEST__KIND_POWER_OFF, .work = power_off_work},
    {AGENT__REQUEST__KIND_REPLACE, .work = replace_work},
    {AGENT__REQUEST__KIND_CONFIGURE, .work = configure_work},
    {AGENT__REQUEST__KIND_SETTLE, .work = settle_work},
    {AGENT__REQUEST__KIND_EXEC, .step = command_step},
    {AGENT__REQUEST__KIND_ATTACH, .step = attach_step},
    {AGENT__REQUEST__KIND_LIST_PROCESSES, .step = list_processes_step},
    {AGENT__REQUEST__KIND_WAIT, .step = wait_step},
    {AGENT__REQUEST__KIND_KILL, .step = kill_step},
    {AGENT__REQUEST__KIND_CONNECT, .step = connect_step},
    {0},
};

void serve(void)
{
    static const Handler *const tables[] = {handlers, file_handlers, NULL};
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK_BYTES);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK_BYTES);
    loop_init();
    keeper_watch();
    config_load();
    owner_set_default(config_get()->user);
    table_load();
    server_start(device_open(), tables);
    loop_run();
}
