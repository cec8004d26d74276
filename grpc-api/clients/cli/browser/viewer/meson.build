# tine-view, with its web page compiled in. The tests take the parts that do no I/O.
viewer_rules = files('admission.c', 'request.c')
viewer_sources = [
  viewer_rules,
  files('main.c', 'site.c', 'spectator.c'),
  import('gnome').compile_resources('viewer-files', 'files.xml', source_dir: 'files'),
]
viewer_dependencies = [browser, dependency('libsoup-3.0')]
