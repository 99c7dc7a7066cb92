"""The random operators follow no one's stream, so their distributions are tested instead."""

import math

import numpy as np

from tests.importers.onnx.models import Node, floats, parse, run

COUNT = 40_000
NOISE = 4 / math.sqrt(COUNT)  # four standard errors of a mean of unit variance


def draw(node):
    return run(node.model, node.draw())


def test_uniform_fills_its_range_evenly_and_independently():
    (y,) = draw(Node("RandomUniform", 22, shape=[COUNT], low=2.0, high=5.0))
    assert np.abs(np.sort(y) - np.linspace(2, 5, COUNT)).max() < 3 * NOISE / 2
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < NOISE


def test_normal_has_its_moments():
    (y,) = draw(Node("RandomNormalLike", 22, floats(200, COUNT // 200), mean=1.0, scale=2.0))
    z = (y - 1) / 2
    assert abs(z.mean()) < NOISE
    assert abs(z.std() - 1) < NOISE
    assert abs((abs(z) < 1).mean() - math.erf(math.sqrt(0.5))) < NOISE / 2


def test_nodes_share_a_stream_only_if_they_share_a_seed():
    model = parse("""
    g (float[9] x) => (a, b, c, d) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        c = RandomUniformLike <seed = 1.0> (x)
        d = RandomUniformLike <seed = 1.0> (x)
    }""")
    a, b, c, d = run(model, {"x": np.zeros(9, np.float32)})
    assert (a != b).all() and (a != c).all() and (c == d).all()


def test_bernoulli_and_multinomial_follow_their_probabilities():
    (flips,) = draw(Node("Bernoulli", 22, np.tile([0, 0.2, 1], (COUNT, 1))))
    np.testing.assert_allclose(flips.mean(0), [0, 0.2, 1], atol=NOISE / 2)
    (picks,) = draw(Node("Multinomial", 22, [[0, -np.inf, math.log(3), 0]], sample_size=COUNT))
    np.testing.assert_allclose(np.bincount(picks[0]) / COUNT, [0.2, 0, 0.6, 0.2], atol=NOISE / 2)


def test_dropout_in_training_keeps_the_mean():
    y, kept = draw(Node("Dropout", 22, np.ones(COUNT), 0.75, True, outputs=2))
    np.testing.assert_array_equal(y, kept * 4)
    assert abs(kept.mean() - 0.25) < NOISE / 2
