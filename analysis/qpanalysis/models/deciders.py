"""Fitted classifiers as plain numbers, so that saving one needs neither pickle nor scikit-learn.

Each maps rows of inputs to decision values: above 0 means more like the positive class.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from qpanalysis.arrays import Flags, Floats, Integers

KERNELS = ("rbf", "linear", "polynomial", "sigmoid")


def kernel_matrix(
    kernel: str, first: Floats, second: Floats, gamma: float, degree: float, offset: float = 0
) -> Floats:
    products = first @ second.T
    if kernel == "rbf":
        distances = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * products
        return np.asarray(np.exp(-gamma * distances))
    if kernel == "polynomial":
        return np.asarray((gamma * products + offset) ** int(degree))
    return np.tanh(gamma * products) if kernel == "sigmoid" else products


@dataclass(frozen=True)
class Svm:
    kernel: str
    gamma: float
    degree: float
    support_vectors: Floats
    weights: Floats
    intercept: float
    offset: float = 0  # within a polynomial kernel

    def __post_init__(self) -> None:
        if self.kernel not in KERNELS:
            raise ValueError(f"unknown kernel '{self.kernel}'")

    def __call__(self, inputs: Floats) -> Floats:
        similarity = kernel_matrix(
            self.kernel, inputs, self.support_vectors, self.gamma, self.degree, self.offset
        )
        return similarity @ self.weights + self.intercept


@dataclass(frozen=True)
class Linear:
    weights: Floats
    intercept: float

    def __call__(self, inputs: Floats) -> Floats:
        return inputs @ self.weights + self.intercept


@dataclass(frozen=True)
class Perceptron:
    hidden_weights: Floats
    hidden_intercepts: Floats
    weights: Floats
    intercept: float

    def __call__(self, inputs: Floats) -> Floats:
        hidden = np.maximum(inputs @ self.hidden_weights + self.hidden_intercepts, 0)
        return np.asarray(hidden @ self.weights + self.intercept)


@dataclass(frozen=True)
class Trees:
    """The nodes of all the trees, end to end. The decision is the sum of the leaves reached."""

    roots: Integers
    feature: Integers
    threshold: Floats
    children: Integers  # nodes × (at or below, above); a leaf is its own child
    vote: Floats

    def __post_init__(self) -> None:
        if (self.children < np.arange(len(self.children))[:, None]).any():
            raise ValueError("a tree has a loop")

    def __call__(self, inputs: Floats) -> Floats:
        inputs = inputs.astype(np.float32)  # as the trees saw them when they were grown
        rows, nodes = np.arange(len(inputs))[:, None], np.tile(self.roots, (len(inputs), 1))
        while True:
            above = inputs[rows, self.feature[nodes]] > self.threshold[nodes]
            nodes, before = self.children[nodes, above.astype(int)], nodes
            if (nodes == before).all():
                return np.asarray(self.vote[nodes].sum(axis=1))


@dataclass(frozen=True)
class Pnn:
    """Specht's probabilistic neural network: the log ratio of the classes' mean exp(−distance² / σ²)."""

    points: Floats
    positive: Flags
    sigma: float

    def __call__(self, inputs: Floats) -> Floats:
        closeness = -cdist(inputs, self.points, "sqeuclidean") / self.sigma**2
        high, low = (
            special.logsumexp(closeness[:, members], axis=1) - np.log(members.sum())
            for members in (self.positive, ~self.positive)
        )
        return np.asarray(high - low)


Decider = Svm | Linear | Perceptron | Trees | Pnn
# These names, and the fields above, are the format of saved models.
DECIDERS: dict[str, type[Decider]] = {
    "svm": Svm,
    "linear": Linear,
    "perceptron": Perceptron,
    "trees": Trees,
    "pnn": Pnn,
}


def plain(part: object) -> dict[str, Any]:
    """A dataclass of arrays as lists, for JSON."""
    return {name: np.asarray(value).tolist() for name, value in vars(part).items()}


def from_plain(data: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in data.items()}
