subdir('wire')

# What can be tested on the host: it touches only the files and sockets that it is given.
agent_portable_sources = files(
  'core/failure.c',
  'core/loop.c',
  'core/server.c',
  'core/stream.c',
  'core/text-file.c',
  'core/worker.c',
  'ports/connect.c',
  'process/environment.c',
  'process/log.c',
  'process/user.c',
)

agent_sources = agent_portable_sources + wire_sources + files(
  'boot/boot.c',
  'boot/mounts.c',
  'boot/network.c',
  'core/options.c',
  'life/device.c',
  'life/keeper.c',
  'life/replace.c',
  'life/standby.c',
  'machine/hooks.c',
  'machine/identity.c',
  'machine/power.c',
  'machine/prepare.c',
  'machine/systemd.c',
  'main.c',
  'process/cgroup.c',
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
