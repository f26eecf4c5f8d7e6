"""Embeddings of real texts, words and images, each with an attribute s to erase and a label y to keep.

| Name | Encoder | s | y |
|---|---|---|---|
| ``cebab`` | MiniLM | Whether a review likes the food | Its rating |
| ``words`` | GPT-2's own table | A word's association with gender | Its capital or its ending |
| ``mnist`` | ResNet-18 | The angle of MNIST-ROT | The digit |
| ``coil20`` | DINOv2 | The side from which an object is seen | The object |
| ``yaleb`` | DINOv2 | The direction of the light | The person |
| ``malaria`` | ResNet-18 | The patient | Whether a cell is infected |

``load("coil20@microsoft/resnet-50")`` takes another encoder.
"""

import hashlib
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from depbench.core.errors import unknown_name
from depbench.core.progress import shown
from depbench.downstream.data import catalog, digits
from depbench.downstream.data.collections import load_collection
from depbench.downstream.data.domains import load_cells
from depbench.downstream.data.frames import load_frame
from depbench.downstream.data.images import Images, joined
from depbench.downstream.embeddings.encoders import embed_images, embed_texts, embed_words, revision, whole_words

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
RESNET = "microsoft/resnet-18"
DINOV2 = "facebook/dinov2-small"

# These images are small, so the built-in encoders get them at a fraction of the usual 224 pixels, and of the cost.
_SIDES = {RESNET: 64, DINOV2: 70}

_FEMALE = ("she", "her", "woman", "girl", "mother", "daughter", "sister", "female")
_MALE = ("he", "his", "man", "boy", "father", "son", "brother", "male")
_WORD_FORMS = ("[A-Z].*", ".*ing", ".*ed", ".*[^s]s", ".*")  # The first that matches is a word's y.


class Embedded(NamedTuple):
    """Embeddings x (n, d) in float32, with s, y and the groups (n,) numbered from 0.

    The rows of one group are near copies, and must stay together in any split. ``checksum`` covers the data and the
    encoder's revision.
    """

    x: np.ndarray
    s: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    checksum: str

    def take(self, rows: np.ndarray) -> "Embedded":
        """These rows, with the classes that they hold numbered afresh."""
        return Embedded(self.x[rows], numbered(self.s[rows]), numbered(self.y[rows]), self.groups[rows], self.checksum)


def _cebab(model: str) -> Embedded:
    """The reviews whose raters agreed on the rating and on the food. An original and its edits are one group."""
    reviews = load_frame("cebab")
    reviews = reviews[reviews["food"].isin(["Negative", "Positive"]) & reviews["rating"].notna()]
    x = embed_texts(model, list(reviews["text"]))
    s, y, groups = (numbered(reviews[column]) for column in ("food", "rating", "original_id"))
    return Embedded(x, s, y, groups, _checksum(catalog.checksum("cebab"), revision(model)))


def _words(model: str, per_gender: int = 3000, stem_letters: int = 5) -> Embedded:
    """The words that lie furthest towards "she" or "he". Those that start alike are one group.

    The labels are a second model's, MiniLM's. Labels from the embedding's own gender direction, as are usual, would be
    a linear function of it.
    """
    words = np.array([word for word in whole_words(model) if re.fullmatch("[A-Za-z][a-z]{2,}", word)])
    lower_case, places = np.unique(np.char.lower(words), return_inverse=True)
    direction = np.mean(embed_texts(MINILM, _FEMALE) - embed_texts(MINILM, _MALE), axis=0)
    leanings = (embed_texts(MINILM, lower_case.tolist()) @ direction)[places]
    order = np.argsort(leanings, kind="stable")
    per_gender = min(per_gender, len(words) // 2)
    chosen = np.sort(np.concatenate([order[:per_gender], order[-per_gender:]]))
    kept = words[chosen].tolist()
    return Embedded(
        x=embed_words(model, kept),
        s=numbered(leanings[chosen] > np.median(leanings)),
        y=numbered([next(form for form in _WORD_FORMS if re.fullmatch(form, word)) for word in kept]),
        groups=numbered([word.lower()[:stem_letters] for word in kept]),
        checksum=_checksum(revision(MINILM), revision(model)),
    )


def _mnist(model: str) -> Embedded:
    """The 10,000 test images, each at one angle."""
    benchmark = digits.mnist_rot(seed=0)
    return _images(model, benchmark.test, benchmark.checksum)


def _collection(name: str, model: str) -> Embedded:
    benchmark = load_collection(name)
    return _images(model, joined([benchmark.train, benchmark.validation, benchmark.test]), benchmark.checksum)


def _images(model: str, images: Images, checksum: str) -> Embedded:
    x = embed_images(model, images.pixels, _SIDES.get(model))
    return Embedded(
        x, images.known_s.numpy(), images.y.numpy(), np.arange(len(x)), _checksum(checksum, revision(model))
    )


def numbered(labels: object) -> np.ndarray:
    """Each label's place among the sorted labels, or −1 for a missing one."""
    return np.asarray(pd.factorize(np.asarray(labels), sort=True)[0], dtype=np.int64)


def _checksum(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


# For each data set: its default encoder, and the function that embeds it under an encoder.
DATASETS: dict[str, tuple[str, Callable[[str], Embedded]]] = {
    "cebab": (MINILM, _cebab),
    "words": (GPT2, _words),
    "mnist": (RESNET, _mnist),
    "coil20": (DINOV2, lambda model: _collection("coil20", model)),
    "yaleb": (DINOV2, lambda model: _collection("yaleb", model)),
    "malaria": (RESNET, lambda model: _images(model, *load_cells())),
}

# By np.random.default_rng(28).choice(["coil20", "malaria", "yaleb"], 2, replace=False). No method is developed on them.
HELD_OUT = ("malaria", "yaleb")


@lru_cache(maxsize=len(DATASETS))
def load(name: str) -> Embedded:
    """The data set ``NAME`` or ``NAME@ENCODER``. The first call on a machine runs the encoder, for a minute or two."""
    dataset, _, model = name.partition("@")
    if dataset not in DATASETS:
        raise unknown_name("data set", dataset, DATASETS)
    default, embed = DATASETS[dataset]
    with shown(f"Embedding {dataset}", in_logs=True):
        return embed(model or default)
