subdir('base')

lmdb = dependency('lmdb')

cow_store = declare_dependency(
  link_with: static_library(
    'cow-store',
    'store/database.c',
    'store/frame.c',
    'store/frame-cache.c',
    'store/index.c',
    'store/ingest.c',
    'store/ledger.c',
    'store/page.c',
    'store/parallel.c',
    'store/read.c',
    'store/records.c',
    'store/store.c',
    'tree/editor.c',
    'tree/sparse-file.c',
    'tree/splice.c',
    'tree/tree.c',
    'tree/walk.c',
    'disk/disk.c',
    'disk/export.c',
    'disk/folder.c',
    'disk/overlay.c',
    'disk/page-set.c',
    'disk/server.c',
    dependencies: [base, lmdb, dependency('libcrypto', version: '>= 3.0'), dependency('libzstd')],
  ),
  dependencies: base,
)

# What only the disk server runs.
disk_server_sources = files(
  'disk/connection.c',
  'disk/layers.c',
  'disk/read-ahead.c',
  'disk/volume.c',
  'nbd/handshake.c',
  'nbd/main.c',
  'nbd/pipes.c',
  'nbd/requests.c',
  'nbd/wire.c',
)
