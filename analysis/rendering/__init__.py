"""Rendering results as text, figures and HTML."""
