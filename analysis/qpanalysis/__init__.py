"""The science of qpbridge: arrays, shapes and data frames in and out."""
