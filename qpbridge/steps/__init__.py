"""One step of the pipeline at a time, on files. Each has a command of the same name."""
