engine_dependencies += [scan_wire, dependency('libgit2')]
engine_sources += files(
  'compare.c',
  'difference.c',
  'extract.c',
  'ignored.c',
  'listing.c',
  'lookout.c',
  'offline.c',
  'patch.c',
  'scene.c',
)
