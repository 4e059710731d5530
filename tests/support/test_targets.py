import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdensity as kd
from kdensity.support.targets import read_targets

X, Y = np.full((12, 1), 99.0), np.arange(12.0)[:, None]
BATCHES = [[X[i : i + 4], Y[i : i + 4]] for i in (0, 4, 8)]


class Dataset(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, i):  # which, like most, gives empty batches beyond its end
        return X[4 * i : 4 * i + 4], Y[4 * i : 4 * i + 4]


def loader(*arrays):
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(*map(torch.tensor, arrays)), 4
    )


@pytest.mark.parametrize(
    "make",
    [
        Dataset,
        lambda: BATCHES,
        lambda: iter(BATCHES),
        lambda: loader(X, Y),
        lambda: loader(Y),
        Y.tolist,
    ],
    ids=[
        "PyDataset",
        "list",
        "iterator",
        "DataLoader",
        "DataLoader of y",
        "nested numbers",
    ],
)
def test_only_y_is_read(make):
    assert_array_equal(read_targets(make(), 1).values, Y)
    assert_array_equal(kd.make_centers(make(), 2), [2.5, 8.5])


def test_a_dataset_without_end_is_refused():
    endless = type("Endless", (Dataset,), {"num_batches": None})()
    with pytest.raises(ValueError, match="never ends"):
        read_targets(endless, 1)
