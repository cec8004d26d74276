#include "grpc-api/clients/cli/verbs/schedule.h"

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/rpc.h"
#include "grpc-api/clients/cli/verbs/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

#define OFF "off"

static bool duration_or_off_parse(const char *text, uint64_t *duration_ms, GError **error)
{
    return duration_parse(g_str_equal(text, OFF) ? "0" : text, duration_ms, error);
}

static bool count_or_off_parse(const char *text, uint64_t *count, GError **error)
{
    return number_parse(g_str_equal(text, OFF) ? "0" : text, 0, UINT32_MAX, count, error);
}

const Option option_idle_suspend = {
    .name = "idle-suspend",
    .value = "DURATION",
    .help = "Suspend it after this long without use; use wakes it",
    .parse = duration_or_off_parse,
};
const Option option_delete_after = {
    .name = "delete-after",
    .value = "DURATION",
    .help = "Remove it this long from now, even if it is in use",
    .parse = duration_or_off_parse,
};
const Option option_snapshot_every = {
    .name = "snapshot-every",
    .value = "DURATION",
    .help = "Snapshot it this often while it runs",
    .parse = duration_or_off_parse,
};
const Option option_keep_last = {
    .name = "keep-last",
    .value = "N",
    .help = "Of its checkpoints and periodic snapshots, keep the newest N",
    .parse = count_or_off_parse,
};
const Option option_keep_for = {
    .name = "keep-for",
    .value = "DURATION",
    .help = "Keep those that are younger than this",
    .parse = duration_or_off_parse,
};

static const struct {
    const Option *option;
    char *field;
} parts[] = {
    {&option_snapshot_every, "snapshot_every_ms"},
    {&option_keep_last, "keep_last"},
    {&option_keep_for, "keep_for_ms"},
    {&option_idle_suspend, "idle_suspend_ms"},
    {&option_delete_after, "delete_after_ms"},
};

bool schedule_option_is_off(const Invocation *invocation, const Option *option)
{
    return invocation_has(invocation, option->name) &&
           invocation_number(invocation, option->name) == 0;
}

Tine__V1__Schedule *schedule_from_options(const Invocation *invocation,
                                          Tine__V1__Schedule *schedule)
{
    tine__v1__schedule__init(schedule);
    schedule->snapshot_every_ms = invocation_number(invocation, option_snapshot_every.name);
    schedule->keep_last = (uint32_t)invocation_number(invocation, option_keep_last.name);
    schedule->keep_for_ms = invocation_number(invocation, option_keep_for.name);
    schedule->idle_suspend_ms = invocation_number(invocation, option_idle_suspend.name);
    schedule->delete_after_ms = invocation_number(invocation, option_delete_after.name);
    return protobuf_c_message_get_packed_size(&schedule->base) > 0 ? schedule : NULL;
}

static bool set_run(Invocation *invocation, GError **error)
{
    Tine__V1__Schedule schedule;
    char *clear[G_N_ELEMENTS(parts)];
    Tine__V1__ChangeScheduleRequest request = TINE__V1__CHANGE_SCHEDULE_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.set = schedule_from_options(invocation, &schedule);
    request.clear = clear;
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        if (schedule_option_is_off(invocation, parts[i].option))
            clear[request.n_clear++] = parts[i].field;
    if (!request.set && request.n_clear == 0)
        return invocation_misuse(invocation, error, "set needs an option to change");

    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "ChangeSchedule", &request.base, error);
    if (vm)
        result_print(invocation, vm);
    return vm != NULL;
}

const Command command_set = {
    .name = "set",
    .arguments = "VM",
    .summary = "Change what the engine does to a VM by itself; 'off' clears an option",
    .example = "tine set dev --idle-suspend 10m --snapshot-every 1h --keep-for off",
    .options = OPTIONS(SCHEDULE_OPTIONS, &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = set_run,
};
