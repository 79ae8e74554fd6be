"""The pipeline of cached stages that takes a study to its results."""
