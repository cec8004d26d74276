# tine-view, with its web page compiled in. The tests take the parts that do no I/O.
viewer_rules = files('access.c', 'request.c')
viewer_sources = [
  viewer_rules,
  files('main.c', 'session.c'),
  import('gnome').compile_resources('viewer-files', 'files.xml', source_dir: 'files'),
]
