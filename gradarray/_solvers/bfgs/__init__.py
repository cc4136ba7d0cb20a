"""`minimize` on a batch of small problems."""
