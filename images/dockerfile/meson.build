# The part that `tine` links too, which needs only GLib.
dockerfile_text = declare_dependency(
  link_with: static_library('dockerfile-text', 'ignore.c', 'lines.c', 'wildcard.c', dependencies: base),
  dependencies: base,
)

images_dependencies += dockerfile_text
images_sources += files('apt-route.c', 'dockerfile.c', 'words.c')
