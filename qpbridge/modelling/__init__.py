"""From a table of features to a validated model and its files, for `run` and `model` alike."""
