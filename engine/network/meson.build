# What lies behind a VM's NIC: the policy, DNS, TCP and UDP.
network_dependencies = [forward, snapshot, dependency('ldns'), dependency('slirp')]

network = declare_dependency(
  link_with: static_library(
    'network',
    'address.c',
    'door.c',
    'gateway.c',
    'hub.c',
    'journal.c',
    'names.c',
    'network.c',
    'packet.c',
    'policy.c',
    'rule.c',
    'state.c',
    'verdict.c',
    'watch.c',
    'wire.c',
    dependencies: network_dependencies,
  ),
  dependencies: network_dependencies,
)
