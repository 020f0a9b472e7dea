"""Point and mesh files. Each reader raises ValueError with the cause, and `read.read_cloud` adds the file's name."""
