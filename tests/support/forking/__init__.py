"""Starts `python -m ...` by forking a parent that has already done the slow imports.

The child is a real process, with its own id, session, environment, folder, streams, signals and exit code. Unlike a
process started from scratch, it has more modules loaded than it asked for, shares its hash seed with its siblings,
and shows the parent's command line and environment to `ps`. TESTS_FROM_SCRATCH=1 turns forking off.

`modules` says what a command needs, `parents` picks a parent that has it, `preloaded` is the program that a parent
runs, and `process` is the test's handle on a child.
"""
