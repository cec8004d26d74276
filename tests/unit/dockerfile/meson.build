foreach name, library : {
  'apt-route': images,
  'context': engine,
  'ignore': dockerfile_text,
  'plan': images,
}
  test(
    'dockerfile-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: library),
    suite: 'dockerfile',
  )
endforeach
