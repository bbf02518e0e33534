"""Seeding the global random generators from a run's position, so that their state need not be checkpointed."""

import hashlib
import random

import numpy as np
import torch


def seed_generators(*components: object) -> None:
    """Seed Python, NumPy and torch with a hash of the string forms of `components`."""
    seed = int.from_bytes(hashlib.sha256("/".join(map(str, components)).encode()).digest()[:4])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # Otherwise torch defers the call and captures a stack trace, which is slow.
        torch.cuda.manual_seed(seed)
