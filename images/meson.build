subdir('programs')

images_dependencies = [
  json_glib,
  programs,
  snapshot,
  dependency('com_err'),
  dependency('ext2fs'),
  dependency('libarchive'),
  dependency('libcrypto'),
  dependency('zlib'),
]

images_sources = files(
  'appliance/host.c',
  'appliance/kernel.c',
  'assemble/modules.c',
  'assemble/workspace.c',
  'assembler.c',
  'build.c',
  'debian/bootstrap.c',
  'debian/mirrors.c',
  'debian/overlay.c',
  'debian/progress.c',
  'debian/sources.c',
  'import.c',
  'initramfs.c',
  'packer.c',
  'recipe.c',
  'sparse.c',
  'tool.c',
)

# Only tine-assemble reads what users import.
confine_source = files('assemble/confine.c')
assemble_sources = confine_source + files(
  'appliance/appliance.c',
  'assemble/disk.c',
  'assemble/ignored.c',
  'assemble/main.c',
  'assemble/survey.c',
  'rootfs/attributes.c',
  'rootfs/decoder.c',
  'rootfs/ext4-writer.c',
  'rootfs/ext4.c',
  'rootfs/paths.c',
  'rootfs/rootfs.c',
  'rootfs/unpack.c',
)

subdir('dockerfile')
subdir('git')
subdir('import')
subdir('recipes')

images = declare_dependency(
  link_with: static_library('images', images_sources, dependencies: images_dependencies),
  dependencies: images_dependencies,
)
