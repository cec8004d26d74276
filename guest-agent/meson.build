subdir('inode')
subdir('wire')
subdir('survey')

# What can be tested on the host: it touches only the files and sockets that it is given.
agent_portable_sources = inode_sources + files(
  'core/failure.c',
  'core/loop.c',
  'core/server.c',
  'core/stream.c',
  'core/text-file.c',
  'core/worker.c',
  'files/changes.c',
  'files/folder.c',
  'files/info.c',
  'files/ownership.c',
  'files/place.c',
  'files/queries.c',
  'files/requests.c',
  'files/tree-reader.c',
  'files/tree-writer.c',
  'files/upload.c',
  'files/walk.c',
  'files/watch.c',
  'ports/connect.c',
  'process/config.c',
  'process/environment.c',
  'process/log.c',
  'process/presets.c',
  'core/user.c',
)

agent_sources = agent_portable_sources + wire_sources + files(
  'boot/boot.c',
  'boot/leftovers.c',
  'boot/mounts.c',
  'boot/network.c',
  'core/options.c',
  'life/device.c',
  'life/keeper.c',
  'life/replace.c',
  'life/standby.c',
  'machine/configure.c',
  'machine/hooks.c',
  'machine/identity.c',
  'machine/power.c',
  'machine/prepare.c',
  'machine/systemd.c',
  'machine/trust.c',
  'main.c',
  'process/cgroup.c',
  'process/entrypoint.c',
  'process/launch.c',
  'process/ledger.c',
  'process/plumbing.c',
  'process/process.c',
  'process/requests.c',
  'process/spawn.c',
  'process/status.c',
  'process/table.c',
  'serve.c',
)

openssl_provider_sources = files('openssl/provider.c')
