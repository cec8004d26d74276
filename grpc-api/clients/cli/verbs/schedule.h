/* The options that set a VM's schedule, which several verbs take. */
#pragma once

#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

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
