"""Adversarial attacks, shared by all methods."""
