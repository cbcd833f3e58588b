"""How an attack talks to a model: attack -> ledger -> domain -> detectors -> defenses and model."""
