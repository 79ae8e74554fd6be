"""The object table, and the files that it comes from and goes to."""
