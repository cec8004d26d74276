# tined as the tests on VMs run it. Only a static runtime has the functions that fork.c calls.
if get_option('b_sanitize').contains('address') and cc.get_id() == 'gcc'
  executable(
    'tined',
    'fork.c',
    objects: tined.extract_all_objects(recursive: false),
    dependencies: [api, engine, home, tls, transport],
    link_args: ['-static-libasan', '-static-libubsan'],
  )
else
  static_library('fork', 'fork.c', build_by_default: false) # for clang-tidy
endif
