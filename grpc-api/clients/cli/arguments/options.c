#include "grpc-api/clients/cli/arguments/options.h"

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/text.h"

bool count_parse(const char *text, uint64_t *count, GError **error)
{
    return number_parse(text, 1, UINT32_MAX, count, error);
}

static bool variable_check(const char *text, uint64_t *number, GError **error)
{
    return *text != '=' || fail(error, TINE_ERROR_INVALID, "'%s' names no variable", text);
}

const Option option_interactive = {
    "interactive", 'i', NULL, "Pass stdin on; otherwise the command's is empty", NULL,
};
const Option option_tty = {"tty", 't', NULL, "Run it on a terminal", NULL};
const Option option_exec_timeout = {
    "timeout", 0, "DURATION", "Kill it after this long, and exit 124", duration_parse,
};
const Option option_env = {
    "env", 'e', "K=V", "Set a variable; K alone passes on its value here", variable_check,
};
const Option option_workdir = {
    "workdir", 'w', "DIR", "Start in this folder (default: the image's, or the user's home)", NULL,
};
const Option option_user = {
    "user", 'u', "USER[:GROUP]", "Run as this name or number (default: the image's, or root)", NULL,
};

const Option option_allow = {
    .name = "allow",
    .value = "HOST[:PORT]",
    .help = "Let it reach a name, *.wildcard, address, range, or public",
};
const Option option_secret = {
    .name = "secret",
    .value = "NAME@HOST",
    .help = "Put a secret into its HTTPS requests; with :PORT, HTTP too",
};
const Option option_pcap = {.name = "pcap", .help = "Keep a capture of its packets"};
const Option option_no_network = {
    .name = "no-network",
    .help = "Inherit no rules or secrets",
};

Tine__V1__Policy policy_from_options(Invocation *invocation)
{
    Tine__V1__Policy policy = TINE__V1__POLICY__INIT;
    policy.allow = invocation_texts(invocation, "allow", &policy.n_allow);
    policy.secrets = invocation_texts(invocation, "secret", &policy.n_secrets);
    policy.pcap = invocation_has(invocation, "pcap");
    return policy;
}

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

const Option option_disk_only = {
    .name = "disk-only",
    .help = "Read the disk through libguestfs, and run none of the guest's code",
};

void disk_only_report(const Invocation *invocation)
{
    if (invocation_has(invocation, "disk-only"))
        text_report("only the disk was read, so unsynced writes are not seen");
}
