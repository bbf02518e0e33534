"""Loading a user's weights file."""

import pytest
import torch
from torch import nn

from sweepyard.spaces import InputError
from sweepyard.trainables.training.pretrained import load_pretrained_weights


def test_file_in_the_legacy_format_is_refused_until_it_is_saved_again(tmp_path):
    weights = nn.Sequential(nn.Linear(2, 3)).state_dict()
    network = nn.Sequential(nn.Linear(2, 3))
    path = tmp_path / "weights.pth"
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"not in the zip format .* save it again with torch\.save$"):
        load_pretrained_weights(network, str(path), "the network")
    torch.save(weights, path)
    load_pretrained_weights(network, str(path), "the network")
    torch.testing.assert_close(network.state_dict(), weights)
