"""The built-in methods. None imports another."""
