images_dependencies = [base, json_glib, dependency('libarchive')]

images_sources = files(
  'assemble/kernel.c',
  'assemble/modules.c',
  'assemble/workspace.c',
  'build.c',
  'debian/bootstrap.c',
  'debian/mirrors.c',
  'debian/overlay.c',
  'debian/progress.c',
  'debian/sources.c',
  'initramfs.c',
  'packer.c',
  'recipe.c',
  'tool.c',
)
subdir('dockerfile')
subdir('import')
subdir('recipes')

images = declare_dependency(
  link_with: static_library('images', images_sources, dependencies: images_dependencies),
  dependencies: images_dependencies,
)

# Only tine-assemble links libguestfs.
assemble_sources = files('assemble/disk.c', 'assemble/main.c')
