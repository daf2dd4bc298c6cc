# A user's project, which finds the library installed or in subprojects/rmqretry.
project('user', 'c')
executable('user', 'user.c', dependencies: dependency('rmqretry', version: '>=1', fallback: 'rmqretry'))
