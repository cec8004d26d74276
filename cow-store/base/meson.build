# What the store needs, and so all host code: errors, scopes, files and tasks.
base = declare_dependency(
  link_with: static_library(
    'base',
    'error.c',
    'fault.c',
    'file.c',
    'id.c',
    'quantity.c',
    'task.c',
    'text.c',
    include_directories: root,
    dependencies: [glib, threads],
  ),
  include_directories: root,
  dependencies: [glib, threads],
)
