"""The mathematics: noise, the bound, the sampler, confidence bounds, the sequential test and Theorem 1."""
