subdir('unit')
subdir('transport')
