# The part that `tine` links too, which needs only GLib.
dockerfile_text = declare_dependency(
  link_with: static_library('dockerfile-text', 'ignore.c', 'lines.c', 'wildcard.c', dependencies: base),
  dependencies: base,
)

images_dependencies += dockerfile_text
images_sources += files('actions.c', 'apt-route.c', 'plan.c', 'settings.c', 'syntax.c', 'words.c')
