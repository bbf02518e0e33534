"""The helper module of `method.py`."""


def activate_features(features):
    return features.tanh()
