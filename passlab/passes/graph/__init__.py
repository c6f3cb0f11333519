"""The passes on whole-array ops, one a file."""
