"""Mirroring sweeps into MLflow."""
