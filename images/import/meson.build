assemble_sources += files(
  'adapt.c',
  'base-modules.c',
  'container.c',
  'digest.c',
  'disk.c',
  'document.c',
  'kind.c',
  'manifest.c',
  'members.c',
  'pull.c',
  'source.c',
)
