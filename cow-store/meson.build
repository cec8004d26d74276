subdir('base')

lmdb = dependency('lmdb')

cow_store = declare_dependency(
  link_with: static_library(
    'cow-store',
    'store/database.c',
    'store/frame-cache.c',
    'store/frame-table.c',
    'store/frame.c',
    'store/index.c',
    'store/ingest.c',
    'store/lmdb-format.c',
    'store/meta-pages.c',
    'store/page.c',
    'store/parallel.c',
    'store/records.c',
    'store/repair.c',
    'store/reserve.c',
    'store/signal-guard.c',
    'store/store.c',
    'store/use-tracker.c',
    'tree/editor.c',
    'tree/sparse-file.c',
    'tree/tree.c',
    'pack/pack.c',
    'space/check.c',
    'space/collect.c',
    'space/marker.c',
    'space/usage.c',
    'disk/disk.c',
    'disk/export.c',
    'disk/folder.c',
    'disk/overlay.c',
    'disk/page-set.c',
    dependencies: [base, lmdb, dependency('libcrypto', version: '>= 3.0'), dependency('libzstd')],
  ),
  dependencies: base,
)

# What only the disk server runs.
disk_server_sources = files(
  'disk/connection.c',
  'disk/read-ahead.c',
  'disk/volume.c',
  'nbd/main.c',
  'nbd/session.c',
)
