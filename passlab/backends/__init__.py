"""Back ends: each turns a buffer-level module into a program that runs on one kind of device."""
