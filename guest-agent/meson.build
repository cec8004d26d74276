subdir('inode')
subdir('wire')
subdir('scan')

# What can be tested on the host: it touches only the files and sockets that it is given.
agent_portable_sources = inode_sources + files(
  'core/failure.c',
  'core/loop.c',
  'core/server.c',
  'core/stream.c',
  'core/text-file.c',
  'core/user.c',
  'core/worker.c',
  'files/ownership.c',
  'files/path.c',
  'files/requests.c',
  'files/tree-reader.c',
  'files/tree-writer.c',
  'files/walk.c',
  'files/watch.c',
  'machine/services.c',
  'ports/connect.c',
  'process/environment.c',
  'process/log.c',
)

agent_sources = agent_portable_sources + wire_sources + files(
  'boot/boot.c',
  'boot/mounts.c',
  'keeper/keeper.c',
  'machine/hooks.c',
  'machine/identity.c',
  'machine/init.c',
  'machine/power.c',
  'machine/prepare.c',
  'machine/random.c',
  'machine/trust.c',
  'main.c',
  'process/cgroup.c',
  'process/process.c',
  'process/records.c',
  'process/requests.c',
  'process/spawn.c',
  'process/standard-io.c',
  'process/table.c',
)

openssl_provider_sources = files('openssl/provider.c')
