"""Cama's networks. Module attribute names and stored constructor arguments are part of the checkpoint format."""
