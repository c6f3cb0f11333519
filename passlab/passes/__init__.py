"""The passes, one a file, in a folder for each level."""
