/* The options that add to a policy, which several verbs take. */
#pragma once

#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

extern const Option option_allow, option_secret, option_pcap, option_no_network;

#define POLICY_OPTIONS &option_allow, &option_secret, &option_pcap

/* It borrows from the invocation. */
Tine__V1__Policy policy_from_options(Invocation *invocation);
