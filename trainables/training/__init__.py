"""Components that the training loops of all methods share."""
