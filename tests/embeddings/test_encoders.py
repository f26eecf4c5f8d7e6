"""Pretrained encoders and their cache. MiniLM is real; the image encoders are tiny ones made here."""

import sys

import numpy as np
import pytest
import torch

from depbench.core.errors import InputError, UnsupportedError
from depbench.downstream.embeddings import datasets, encoders

transformers = pytest.importorskip("transformers")

TEXTS = ["The soup was delicious, and so was everything that came after it.", "Tax law", "Great food!"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Lists the cache, which starts empty. transformers has found its own by now."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted(encoders.cache_folder().glob("*"))


@pytest.fixture
def pixels():
    return torch.randint(256, (5, 1, 12, 12), dtype=torch.uint8)


def saved_vit(folder):
    """As most are published: with a classifier, and so without a pooling layer."""
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=8, **sizes))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 16}')
    encoders.revision.cache_clear()
    return model.eval()


def test_a_real_sentence_encoder_gives_each_text_its_own_mean_state():
    found = encoders.embed_texts(datasets.MINILM, TEXTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(datasets.MINILM)
    model = transformers.AutoModel.from_pretrained(datasets.MINILM)
    for text, row in zip(TEXTS, found, strict=True):
        alone = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        assert row == pytest.approx((alone / alone.norm()).numpy(), abs=1e-5)
    assert found[0] @ found[2] > found[0] @ found[1] + 0.2

    rows = model.embeddings.word_embeddings.weight[tokenizer.convert_tokens_to_ids(["queen", "king"])]
    assert np.array_equal(encoders.embed_words(datasets.MINILM, ["queen", "king"]), rows.detach())
    words = encoders.whole_words(datasets.MINILM)
    assert "queen" in words and all(word.isalpha() for word in words)


def test_an_untrained_pooling_layer_is_not_used(tmp_path):
    model = saved_vit(tmp_path)
    pixels = torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)
    class_tokens = model.vit(pixels / 127.5 - 1).last_hidden_state[:, 0].detach()
    assert encoders.embed_images(str(tmp_path), pixels) == pytest.approx(class_tokens.numpy(), abs=1e-5)


def test_the_cache_is_keyed_by_weights_preprocessing_and_data(tmp_path, pixels, stored, monkeypatch):
    folder = tmp_path / "model"
    saved_vit(folder)
    first = encoders.embed_images(str(folder), pixels)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        assert np.array_equal(encoders.embed_images(str(folder), pixels), first)

    encoders.embed_images(str(folder), pixels, side=16)
    encoders.embed_images(str(folder), 255 - pixels)
    saved_vit(folder)
    assert not np.allclose(encoders.embed_images(str(folder), pixels), first)
    assert len(stored()) == 4


@pytest.mark.parametrize("length", [0, 50, 140])
def test_a_cached_file_that_is_cut_short_is_made_again(tmp_path, pixels, stored, length):
    saved_vit(tmp_path)
    first = encoders.embed_images(str(tmp_path), pixels)
    (path,) = stored()
    path.write_bytes(path.read_bytes()[:length])
    assert np.array_equal(encoders.embed_images(str(tmp_path), pixels), first)
    assert np.array_equal(np.load(path), first)


def test_errors_name_the_extra_or_the_model(tmp_path, pixels, stored, monkeypatch):
    with pytest.raises(InputError, match="hf download"):
        encoders.embed_images(str(tmp_path), pixels)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UnsupportedError, match=r"depbench\[embeddings\]"):
        encoders.embed_images(str(tmp_path), pixels)
    assert stored() == []


def test_cebab_keeps_the_edits_of_a_review_together(real_data, monkeypatch):
    monkeypatch.setattr(datasets, "embed_texts", lambda model, texts: np.zeros((len(texts), 1), dtype=np.float32))
    data = datasets.DATASETS["cebab"][1](datasets.MINILM)
    assert np.bincount(data.s).tolist() == [4757, 5140]
    assert (len(set(data.groups)), len(set(data.y))) == (2070, 5)
