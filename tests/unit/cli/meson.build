foreach name : ['extractor', 'invocation', 'location', 'output', 'quantity']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: cli),
    suite: 'cli',
  )
endforeach

test('pager', executable('test-pager', 'test-pager.c', mcp_pager, dependencies: cli), suite: 'cli')
