"""Pretrained encoders by name, and the cache of their embeddings.

A name is whatever ``transformers.AutoModel`` loads: a model of the Hugging Face Hub, ``timm/resnet18.a1_in1k`` among
them, or a folder. Embeddings are stored in ``~/.cache/depbench/embeddings``, one file for each combination of model,
revision, preprocessing and input. A file is written whole or not at all, and may be deleted at any time.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.files import write_atomically
from depbench.core.progress import steps

_CACHE_VERSION = 1  # Part of every key. Raise it when the same arguments would give other embeddings.
_BATCH = 64


def embed_texts(model: str, texts: Sequence[str], max_tokens: int = 128) -> np.ndarray:
    """(n, d): the last layer's mean over each text's tokens, scaled to unit length, as sentence encoders are used."""

    def compute() -> Tensor:
        tokenizer = _pretrained("AutoTokenizer", model)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none. The mask hides it.
        network = _network(model)
        by_length = np.argsort([len(text) for text in texts], kind="stable")  # So that batches need little padding.
        sums = []
        for rows in steps(torch.from_numpy(by_length).split(_BATCH), model):
            batch = [texts[row] for row in rows]
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=max_tokens, return_tensors="pt")
            states = network(**tokens).last_hidden_state
            sums.append((states * tokens["attention_mask"][..., None]).sum(1))
        return functional.normalize(torch.cat(sums))[by_length.argsort()]

    return _cached(model, ["texts", max_tokens], json.dumps(list(texts)).encode(), compute)


def embed_images(model: str, pixels: Tensor, side: int | None = None) -> np.ndarray:
    """(n, d): the pooled last layer, or its class token where the model has no trained pooling.

    Args:
        pixels: uint8 of shape (n, 1 or 3, height, width).
        side: The images are resized to this square. By default they get the size that the model was trained at.
    """

    def compute() -> Tensor:
        processor = _pretrained("AutoImageProcessor", model)
        network = _network(model)
        pooled = []
        for batch in steps(pixels.split(_BATCH), model):
            options = {}
            if side is not None:
                batch = functional.interpolate(batch, (side, side), mode="bilinear", antialias=True)
                options = {"do_resize": False, "do_center_crop": False}
            images = list(batch.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).numpy())
            inputs = processor(images, return_tensors="pt", **options)
            outputs = network(**inputs)
            pooled.append(outputs.get("pooler_output", outputs.last_hidden_state[:, 0]).flatten(1))
        return torch.cat(pooled)

    return _cached(model, ["images", side, pixels.shape], pixels.numpy().tobytes(), compute)


def whole_words(model: str) -> list[str]:
    """The words that are one token of a language model after a space, in the order of its vocabulary."""
    with _errors_explained(model):
        tokenizer = _pretrained("AutoTokenizer", model)
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    words = list(dict.fromkeys(piece.strip() for piece in pieces if piece.strip().isalpha()))
    return [word for word, tokens in zip(words, _tokens(tokenizer, words), strict=True) if len(tokens) == 1]


def embed_words(model: str, words: Sequence[str]) -> np.ndarray:
    """(n, d): the rows of a language model's own table of input embeddings, for some of its ``whole_words``."""

    def compute() -> Tensor:
        tokens = _tokens(_pretrained("AutoTokenizer", model), words)
        table = _network(model).get_input_embeddings()
        return table(torch.tensor(tokens)[:, 0])

    return _cached(model, ["words"], json.dumps(list(words)).encode(), compute)


def _tokens(tokenizer: Any, words: Sequence[str]) -> list[list[int]]:
    return list(tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"])


# Loading


@cache
def revision(model: str) -> str:
    """The commit that a name on the Hub stands for now, or a hash of a folder's files."""
    if Path(model).is_dir():
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, Path(model).iterdir())):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()
    with _errors_explained(model):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(model, "config.json")).parent.name


def _pretrained(auto_class: str, model: str, **options: Any) -> Any:
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # Or it lists the classifier's weights, which an encoder drops.
    try:
        return getattr(transformers, auto_class).from_pretrained(model, revision=revision(model), **options)
    finally:
        transformers.logging.set_verbosity(verbosity)


def _network(model: str) -> Any:
    """Weights that a checkpoint lacks would be random. That is usual for a pooling layer, which is then dropped."""
    network, loading = _pretrained("AutoModel", model, output_loading_info=True)
    missing = {name.partition(".")[0] for name in loading["missing_keys"]}
    if missing - {"pooler"}:
        raise InputError(f"The checkpoint of {model} has no weights for {', '.join(sorted(missing))}.")
    if missing:
        network.pooler = None
    return network


@contextmanager
def _errors_explained(model: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        extra = "timm" if model.startswith("timm/") else "embeddings"
        raise UnsupportedError(f"{model} needs an extra: pip install 'depbench[{extra}]'.") from error
    except (OSError, TypeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot embed with {model}. Check that it is an encoder for this kind of data, and that "
            f"`hf download {model}` can fetch it. {cause}"
        ) from error


# The cache


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "depbench" / "embeddings"


def _cached(model: str, preprocessing: Sequence[object], inputs: bytes, compute: Callable[[], Tensor]) -> np.ndarray:
    recipe = json.dumps([_CACHE_VERSION, model, revision(model), preprocessing])
    key = hashlib.sha256(recipe.encode() + inputs).hexdigest()[:24]
    path = cache_folder() / f"{Path(model).name}-{key}.npy"
    with suppress(OSError, ValueError, EOFError):  # A file that is absent or cut short is made again.
        return np.asarray(np.load(path))

    with _errors_explained(model), torch.no_grad():
        embeddings = compute().float().numpy()
    content = BytesIO()
    np.save(content, embeddings)
    with suppress(OSError):  # The writing then says what is wrong.
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())
    return embeddings
