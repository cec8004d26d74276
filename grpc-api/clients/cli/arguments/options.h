/* The options that several verbs take, and the parts of a request that they fill. No I/O, except
 * for disk_only_report(). */
#pragma once

#include "grpc-api/clients/cli/arguments/invocation.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

/* An Option.parse for a number from 1 up. */
bool count_parse(const char *text, uint64_t *count, GError **error);

/* For the verbs that run a command in a guest. */
extern const Option option_env, option_workdir, option_user, option_interactive, option_tty,
    option_exec_timeout;

/* These add to a network policy. */
extern const Option option_allow, option_secret, option_pcap, option_no_network;

#define POLICY_OPTIONS &option_allow, &option_secret, &option_pcap

/* It borrows from the invocation. */
Tine__V1__Policy policy_from_options(Invocation *invocation);

/* These set a VM's schedule. */
extern const Option option_idle_suspend, option_delete_after, option_snapshot_every,
    option_keep_last, option_keep_for;

#define SCHEDULE_OPTIONS \
    &option_idle_suspend, &option_delete_after, &option_snapshot_every, &option_keep_last, \
        &option_keep_for

/* Fills `schedule` and returns it, or returns NULL if the options set nothing. */
Tine__V1__Schedule *schedule_from_options(const Invocation *invocation,
                                          Tine__V1__Schedule *schedule);

/* Whether the option was given as `off`. */
bool schedule_option_is_off(const Invocation *invocation, const Option *option);

/* For cp and diff. */
extern const Option option_disk_only;

/* Says what --disk-only leaves out, if it was given. */
void disk_only_report(const Invocation *invocation);
