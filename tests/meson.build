subdir('fuzz')
subdir('unit')
subdir('transport')
subdir('vm/crashes')
