records = custom_target(input: 'records.proto', kwargs: compile_proto)

# Programs that have no store use this too.
unix_socket = declare_dependency(
  link_with: static_library('unix-socket', 'memory/unix-socket.c', dependencies: base),
  dependencies: base,
)

snapshot = declare_dependency(
  link_with: static_library(
    'snapshot',
    records,
    'bundle/bundle.c',
    'bundle/manifest.c',
    'bundle/stream.c',
    'catalog.c',
    'content.c',
    'entry.c',
    'inventory.c',
    'label.c',
    'memory/cache.c',
    'memory/image-folder.c',
    'memory/image.c',
    'memory/pagemap.c',
    'memory/process-memory.c',
    'memory/ram.c',
    'name.c',
    'profile.c',
    'revocation.c',
    dependencies: [cow_store, protobuf_c, dependency('libcrypto'), dependency('libzstd')],
  ),
  sources: records[1],
  dependencies: [cow_store, protobuf_c, unix_socket],
)

mapper_sources = files('memory/mapper/discard.c', 'memory/mapper/mapper.c')
