import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import lively_output, to_numpy, trained_model


@pytest.mark.parametrize("units", [((), ()), ((5,), (6, 7, 8)), ((5, 6, 7), ())])
def test_output_is_weights_then_variances_at_any_depth(units):
    head = kd.KernelMixtureHead([0, 1, 5], *units)
    output = lively_output(head, (2, 7, 4))
    assert output.shape == (2, 7, 6)
    assert_allclose(output[..., :3].sum(axis=-1), 1, rtol=1e-6)
    assert head.variance_layers[0].kernel.shape[0] == 4 + sum(units[0][:1])


def test_variances_follow_the_centres_units_and_do_not_spike():
    outputs = []
    for unit in 1, 1e4:
        head = kd.KernelMixtureHead(unit * np.arange(4), (), ())
        head.build((None, 4))
        head.variance_layers[0].set_weights([100 * np.eye(4), np.zeros(4)])
        outputs.append(lively_output(head)[:, 4:] / unit**2)
    assert_allclose(*outputs, rtol=1e-5)
    assert np.sqrt(outputs[0].min()) == pytest.approx(0.4)


@pytest.mark.parametrize(("variance", "weight"), [(100, 0.0015), (1, 0)])
def test_pruning_keeps_a_kernel_that_outliers_have_widened(variance, weight):
    head = kd.KernelMixtureHead([0, 1, 2], (), (), threshold=0.001)
    head.build((None, 1))
    head.weight_layers[0].bias.assign([0, 0, -100])
    head.variance_layers[0].bias.assign([0, 0, variance])
    assert to_numpy(head(np.zeros((1, 1))))[0, 2] == pytest.approx(weight, abs=1e-5)


@pytest.mark.slow
def test_it_learns_two_branches():
    shape = kd.datasets.two_branches
    (x, y), (x_test, y_test) = shape(3000), shape(1000, seed=1)
    centers, pruner = kd.make_centers(y, 40), kd.ComponentPruner()
    model = trained_model(
        kd.KernelMixtureHead(centers), kd.kmn_nll(centers), x, y, 500, [pruner]
    )
    dist = kd.predict_distribution(model, x_test)
    assert np.mean(shape.log_prob(x_test, y_test) - dist.log_prob(y_test)) < 0.15
    assert np.mean(dist.n_branches == 2) > 0.9
    assert dist.n_components.max() < 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((20,), "make_centers"),
        (([1, 1],), "distinct"),
        (([1, np.nan],), "NaN"),
        (([0, 1], 64), "one width a layer"),
        ((1.7e9 + np.arange(9),), "Subtract"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kd.KernelMixtureHead(*arguments)
