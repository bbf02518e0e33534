"""Loading an export and running it on images."""
