# The launcher has this without GLib.
fence_sources = files('fence.c')

# What all host code shares: errors, scopes, files, sockets and tasks.
base = declare_dependency(
  link_with: static_library(
    'base',
    fence_sources,
    'byte-queue.c',
    'error.c',
    'fault.c',
    'file.c',
    'histogram.c',
    'id.c',
    'json-screen.c',
    'listener.c',
    'loop.c',
    'peer.c',
    'program.c',
    'quantity.c',
    'task.c',
    'unix-socket.c',
    c_args: '-DHELPER_DIR="@0@"'.format(helper_dir),
    include_directories: root,
    dependencies: [glib, threads],
  ),
  include_directories: root,
  dependencies: [glib, threads],
)
