subdir('programs')

# The clients use this too.
json = declare_dependency(
  link_with: static_library('json', 'formats/json.c', dependencies: [base, jansson]),
  dependencies: jansson,
)

images_dependencies = [
  json,
  programs,
  snapshot,
  dependency('com_err'),
  dependency('ext2fs'),
  dependency('libarchive'),
  dependency('libcrypto'),
  dependency('zlib'),
]

images_sources = files(
  'appliance/kernel.c',
  'assemble/workspace.c',
  'build.c',
  'debian/bootstrap.c',
  'debian/mirrors.c',
  'debian/progress.c',
  'debian/sources.c',
  'formats/initramfs.c',
  'formats/packer.c',
  'formats/sparse.c',
  'import.c',
  'programs/assembler.c',
  'programs/tool.c',
  'recipes/base.c',
  'recipes/browser.c',
  'recipes/build.c',
  'recipes/recipe.c',
)

# Only tine-assemble reads what users import.
assemble_sources = files(
  'appliance/appliance.c',
  'assemble/disk.c',
  'assemble/ignored.c',
  'assemble/main.c',
  'assemble/scan.c',
  'import/adapt.c',
  'import/base-modules.c',
  'import/container.c',
  'import/disk.c',
  'import/kind.c',
  'import/members.c',
  'import/pull.c',
  'import/source.c',
  'rootfs/decoder.c',
  'rootfs/ext4.c',
  'rootfs/rootfs.c',
  'rootfs/unpack.c',
)

subdir('dockerfile')
subdir('git')

images = declare_dependency(
  link_with: static_library('images', images_sources, dependencies: images_dependencies),
  dependencies: images_dependencies,
)
