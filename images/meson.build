images_dependencies = [base, dependency('libarchive')]

images = declare_dependency(
  link_with: static_library(
    'images',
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
    dependencies: images_dependencies,
  ),
  dependencies: images_dependencies,
)

# Only tine-assemble links libguestfs.
assemble_sources = files('assemble/disk.c', 'assemble/main.c')
