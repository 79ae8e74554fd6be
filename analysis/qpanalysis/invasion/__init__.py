"""Signs of invasion in H&E: retraction clefts, pink cytoplasm and desmoplasia (Yin et al. 2020)."""
