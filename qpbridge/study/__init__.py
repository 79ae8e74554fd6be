"""A study as its owner describes it: the study file, the image table, TMA maps and clinical tables."""
