"""An attack that adapts to refusals: OARS (Feng et al., 2023) with query blinding (Chen et al., 2020)."""
