foreach name : ['json', 'tabs', 'wire']
  test(
    'browser-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: browser),
    suite: 'browser',
  )
endforeach

test(
  'browser-viewer',
  executable(
    'test-viewer',
    'test-viewer.c',
    viewer_rules,
    browser_input_source,
    dependencies: [api, jansson, transport],
  ),
  suite: 'browser',
)
