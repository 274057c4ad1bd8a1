"""Classifiers of one block's features, float32 [block, feature], with the settings of the comparison paper's tables.

scikit-learn fits the classical ones. What it found is then held as tensors, so that they export as the networks do.
"""

import numpy as np
import torch
from torch import Tensor, nn

from sensed.lab.network import Network, difference

_RANDOM_STATE = 42
_MOST_SVM_EXAMPLES = 6000
"""An SVM's time to fit grows with the square of this, and its time to score in proportion."""


def _tensor(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=dtype))


def _squared_distances(points: Tensor, others: Tensor) -> Tensor:
    return (points * points).sum(1, keepdim=True) + (others * others).sum(1) - 2 * points @ others.T


class Classifier(Network):
    """Scales each feature's range in the training set to `low` to 1, and holds later values inside it."""

    low = -1.0

    def prepare(self, examples: Tensor, labels: Tensor) -> None:
        self.least, self.most = nn.Buffer(examples.amin(0)), nn.Buffer(examples.amax(0))
        self.fit(self.scaled(examples).numpy(), labels.numpy())

    def scaled(self, features: Tensor) -> Tensor:
        return self.low + (1 - self.low) * ((features - self.least) / (self.most - self.least)).clamp(0, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(self.scaled(features))

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        """For those that do not learn by gradient."""

    def classify(self, features: Tensor) -> Tensor:
        raise NotImplementedError


class Forest(Classifier):
    """Scores the trees' mean probability of occupied, less a half."""

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        from sklearn.ensemble import RandomForestClassifier

        self.fitted = RandomForestClassifier(100, max_depth=20, min_samples_leaf=5, random_state=_RANDOM_STATE)
        trees = [one.tree_ for one in self.fitted.fit(features, labels).estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        # A leaf is its own child, so that every tree can take the same number of steps.
        children = [
            root
            + np.where(tree.children_left < 0, np.arange(tree.node_count), [tree.children_left, tree.children_right]).T
            for root, tree in zip(roots, trees, strict=True)
        ]
        self.depth = max(tree.max_depth for tree in trees)
        self.roots, self.child = _tensor(roots, torch.int64), _tensor(np.concatenate(children).ravel(), torch.int64)
        self.feature = _tensor(np.concatenate([tree.feature.clip(0) for tree in trees]), torch.int64)
        self.limit = _tensor(np.concatenate([tree.threshold for tree in trees]))
        self.occupied = _tensor(np.concatenate([tree.value[:, 0, 1] for tree in trees]))

    def classify(self, features: Tensor) -> Tensor:
        nodes = self.roots.expand(features.shape[0], -1)
        for _ in range(self.depth):
            nodes = self.child[2 * nodes + (features.gather(1, self.feature[nodes]) > self.limit[nodes]).long()]
        return self.occupied[nodes].mean(1) - 0.5


class Neighbours(Classifier):
    """Scores the share of the five nearest training examples that are occupied, less a half."""

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        self.points, self.labels = _tensor(features), _tensor(labels)

    def classify(self, features: Tensor) -> Tensor:
        closeness = features @ self.points.T - (self.points * self.points).sum(1) / 2
        return self.labels[closeness.topk(5).indices].mean(1) - 0.5


class Svm(Classifier):
    """Scores the decision function of a radial basis kernel."""

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        from sklearn.svm import SVC

        features, labels = features[:_MOST_SVM_EXAMPLES], labels[:_MOST_SVM_EXAMPLES]
        self.gamma = float(1 / (features.shape[1] * features.var()))
        self.fitted = SVC(C=10, gamma=self.gamma, random_state=_RANDOM_STATE).fit(features, labels)
        # The large weights nearly cancel, which single precision would turn into noise.
        self.points = _tensor(self.fitted.support_vectors_, torch.float64)
        self.weights = _tensor(self.fitted.dual_coef_.T, torch.float64)
        self.bias = float(self.fitted.intercept_[0])

    def classify(self, features: Tensor) -> Tensor:
        kernel = torch.exp(-self.gamma * _squared_distances(features.double(), self.points))
        return (kernel @ self.weights + self.bias)[:, 0].float()


class Cnn(Classifier):
    """Table 4."""

    def __init__(self, features: int = 20) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(1, 64, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)),
            *(nn.Conv1d(64, 128, 3, padding=1), nn.ReLU()),
            *(nn.Conv1d(128, 256, 3, padding=1), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(256 * (features // 2), 128), nn.ReLU(), nn.Dropout(0.5)),
            *(nn.Linear(128, 64), nn.ReLU(), nn.Dropout(0.3), nn.Linear(64, 2)),
        )

    def classify(self, features: Tensor) -> Tensor:
        return difference(self.layers(features[:, None]))


class Autoencoder(Classifier):
    """Table 5, whose decoder is two logits: despite its name, it reconstructs nothing."""

    low = 0.0

    def __init__(self, features: int = 20) -> None:
        super().__init__()
        widths = (features, 128, 64, 32, 16)
        encoder = (layer for n in range(4) for layer in (nn.Linear(widths[n], widths[n + 1]), nn.ReLU()))
        self.layers = nn.Sequential(*encoder, nn.Dropout(0.3), nn.Linear(16, 2))

    def classify(self, features: Tensor) -> Tensor:
        return difference(self.layers(features))
