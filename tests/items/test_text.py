"""Item text, through a real sentence encoder."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from sessionrank import SessionRankError
from sessionrank.data.items import text
from sessionrank.data.pretrained import LATIN, MULTILINGUAL, sentence_encoder_for


def test_vectors_are_the_encoders_masked_means(shared_ray, tmp_path):
    texts = ["A red kettle", "Stainless steel electric kettle, 1.7 litres", "Wool scarf", "A blue kettle"]
    tokens = transformers.AutoTokenizer.from_pretrained(LATIN)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(LATIN)(**tokens).last_hidden_state
    expected = torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1)).numpy()
    found = np.concatenate(list(text.embedded(pa.array(texts), LATIN, tmp_path)))
    assert (found * expected).sum(1) == pytest.approx(1, abs=2e-3) and not any(tmp_path.iterdir())


def test_a_folder_that_holds_no_encoder_is_refused(tmp_path):
    with pytest.raises(SessionRankError, match=r"data\.text_encoder"):
        next(text.embedded(pa.array(["a"]), str(tmp_path), tmp_path))


def test_columns_are_joined_without_markup():
    columns = pa.table({"title": ["Mug", None, None], "body": ["<p>Holds\n 3 < 4 cups</p>", "Pan", " "]})
    assert text.joined_text(columns).to_pylist() == ["Mug Holds 3 < 4 cups", "Pan", None]


def test_the_alphabet_picks_the_encoder():
    assert sentence_encoder_for(pa.array(["Crème brûlée torch", "42"])) == LATIN
    assert sentence_encoder_for(pa.array(["Sony 无线耳机", "Чайник"])) == MULTILINGUAL
