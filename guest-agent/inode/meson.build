inode_sources = files('attributes.c', 'holes.c')

# The host's build. The agent compiles the same sources for itself.
inode = declare_dependency(
  link_with: static_library('inode', inode_sources, include_directories: root),
  include_directories: root,
)
