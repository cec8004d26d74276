# Sockets and the event loop, which the clients use too.
io = declare_dependency(
  link_with: static_library(
    'io',
    'io/byte-queue.c',
    'io/listener.c',
    'io/loop.c',
    'io/peer.c',
    'io/tcp-socket.c',
    dependencies: programs,
  ),
  dependencies: [programs, unix_socket],
)

engine_sources += files(
  'disk-service.c',
  'foreground.c',
  'home-folder.c',
  'home-process.c',
  'memory.c',
  'meters.c',
  'process.c',
  'runtime.c',
  'settings.c',
  'tsc.c',
  'workers.c',
)
