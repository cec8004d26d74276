test('origin', executable('test-origin', 'test-origin.c', dependencies: cli), suite: 'import')

test('confine', executable('test-confine', 'test-confine.c', dependencies: images_fixture), suite: 'import')
