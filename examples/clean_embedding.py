"""Erase an attribute from frozen embeddings, save the eraser, and audit it on new rows. The data is made up."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LogisticRegression

import depbench

COLUMNS = 8


def make_embeddings(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups of s differ in the mean of one hidden direction, and in the spread of another. A third holds y."""
    random = np.random.default_rng(seed)
    s, y = random.integers(2, size=(2, rows))
    hidden = random.normal(size=(rows, COLUMNS))
    hidden[:, 0] += 1.5 * s
    hidden[:, 1] *= 0.3 + 1.2 * s
    hidden[:, 2] += 3.0 * y
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(COLUMNS, COLUMNS))).Q
    return hidden @ rotation, s, y


def label_accuracy(embeddings: np.ndarray, y: np.ndarray) -> float:
    half = len(y) // 2
    return LogisticRegression().fit(embeddings[:half], y[:half]).score(embeddings[half:], y[half:])


def main(rows: int = 4000, limit: float = 0.05) -> dict[str, tuple[float, float]]:
    """The leak and the accuracy of y, before and after. The eraser is never told of y."""
    embeddings, s, _ = make_embeddings(rows, seed=1)
    eraser = depbench.Eraser(limit).fit(embeddings, s)
    print(eraser.summary())

    with TemporaryDirectory() as folder:
        eraser.save(Path(folder) / "eraser.pt")
        shipped = depbench.Eraser.load(Path(folder) / "eraser.pt")

    new, new_s, new_y = make_embeddings(rows, seed=2)
    found = {}
    for name, columns in {"before": new, "after": shipped.transform(new)}.items():
        leak = depbench.audit(columns, new_s).advantage
        accuracy = label_accuracy(columns, new_y)
        print(f"New rows, {name}: a leak of {leak:.3f}, and y is predicted on {accuracy:.1%}.")
        found[name] = (leak, accuracy)
    return found


if __name__ == "__main__":
    main()
