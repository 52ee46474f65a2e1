"""Train a small convolutional network to tell four kinds of stroke apart in noisy images."""

import numpy as np

import plait
from plait import nn

SIDE, KINDS, CHANNELS = 12, 4, 8


def strokes(rng, count):
    """Images of one stroke each, anywhere, and whether that lies across, down or along either diagonal."""
    labels, (rows, columns) = rng.integers(KINDS, size=count), rng.integers(2, SIDE - 2, (2, count, 1))
    down, across = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])[labels].T[..., None] * np.arange(-2, 3)
    images = rng.normal(0, 0.25, (count, 1, SIDE, SIDE)).astype(np.float32)
    images[np.arange(count)[:, None], 0, rows + down, columns + across] += 1
    return images, labels


def initial(rng):
    shapes = {"first": (CHANNELS, 1, 3, 3), "second": (2 * CHANNELS, CHANNELS, 3, 3), "last": (KINDS, 2 * CHANNELS)}
    return {name: rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def scores(weights, images):
    x = nn.max_pool(nn.relu(nn.conv(images, weights["first"], padding="same")), 2)
    x = nn.global_max_pool(nn.relu(nn.conv(x, weights["second"], padding="same")))
    return x @ weights["last"].T


def loss(weights, images, labels):
    return -np.take_along_axis(nn.log_softmax(scores(weights, images)), labels[:, None], axis=1).mean()


@plait.jit
def step(weights, velocity, images, labels):
    value, gradient = plait.value_and_grad(loss)(weights, images, labels)
    velocity = {name: 0.9 * velocity[name] - 0.03 * gradient[name] for name in weights}
    return {name: weights[name] + velocity[name] for name in weights}, velocity, value


def main(steps=300):
    rng = np.random.default_rng(0)
    weights = initial(rng)
    weights, velocity = plait.device_put((weights, {name: 0 * w for name, w in weights.items()}))
    for number in range(steps):
        weights, velocity, value = step(weights, velocity, *strokes(rng, 64))
        if number % 50 == 0:
            print(f"step {number:3}  loss {float(value):.3f}")
    images, labels = strokes(rng, 1000)
    accuracy = np.mean(np.asarray(plait.jit(scores)(weights, images)).argmax(axis=1) == labels)
    print(f"{accuracy:.1%} of new images are classified correctly.")
    return accuracy


if __name__ == "__main__":
    main()
