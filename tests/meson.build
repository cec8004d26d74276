subdir('fuzz')
subdir('unit')
subdir('transport')
