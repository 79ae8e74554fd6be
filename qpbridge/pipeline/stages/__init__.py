"""The stages that presets are made of. None asks which method it is in."""
