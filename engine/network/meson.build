subdir('forward')
subdir('secrets')

# What lies behind a VM's NIC: the policy, DNS, TCP and UDP.
network_dependencies = [audit, forward, secrets, snapshot, dependency('ldns'), dependency('slirp')]

network = declare_dependency(
  link_with: static_library(
    'network',
    'formats/dns.c',
    'formats/names.c',
    'formats/packet.c',
    'formats/state.c',
    'gateway/connector.c',
    'gateway/gateway.c',
    'gateway/host-socket.c',
    'gateway/journal.c',
    'gateway/name-server.c',
    'gateway/nic.c',
    'gateway/resolver.c',
    'gateway/stack.c',
    'gateway/tcp.c',
    'gateway/thread.c',
    'gateway/tunnel.c',
    'gateway/udp.c',
    'gateway/watch.c',
    'network.c',
    'past-revocations.c',
    'rules/address.c',
    'rules/policy.c',
    'rules/rule.c',
    'rules/upstream.c',
    dependencies: network_dependencies,
  ),
  dependencies: network_dependencies,
)
