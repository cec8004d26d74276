# The launcher has this without GLib.
confinement_sources = files('confinement.c')

# Finding and confining other programs.
programs = declare_dependency(
  link_with: static_library(
    'programs',
    confinement_sources,
    'program.c',
    c_args: '-DHELPER_DIR="@0@"'.format(helper_dir),
    dependencies: base,
  ),
  dependencies: base,
)
