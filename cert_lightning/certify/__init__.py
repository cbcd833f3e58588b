"""The mathematics: noise, confidence bounds, the sequential test, Theorem 1 and the certificate."""
