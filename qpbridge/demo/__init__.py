"""A simulated study, to show the ordinary pipeline on."""
