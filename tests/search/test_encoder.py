"""The packed encoder against `transformers`, and what tokenising promises."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from search.fixtures import TINY, Subject, simulated
from sessionrank import SessionRankError
from sessionrank.data.pretrained import LATIN
from sessionrank.tasks.search.encoders import fetch_encoder, is_ranker, load_encoder, load_retriever, load_tokens
from sessionrank_models.devices import has_instructions
from sessionrank_models.search import attention
from sessionrank_models.search.cases import Case, Document, Turn
from sessionrank_models.search.coca import CocaConfig
from sessionrank_models.search.cross_encoder import UntrainedConfig
from sessionrank_models.search.encoder import PACKED_FAMILIES
from sessionrank_models.search.hba import HbaConfig
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.tokens import EMPTY, END, Tokens

QUERY = "causes of the civil war"
TEXTS = ["The war began over slavery and the rights of states", "Cheap flights", "war " * 30]


def assert_scores_as_transformers(folder, source):
    tokens, config = load_tokens(folder), UntrainedConfig.like(CocaConfig())
    network = config.network(load_encoder(folder, tokens), None).eval()
    example = config.example(Case((), QUERY, tuple(Document("", text) for text in TEXTS)), tokens, None)
    pairs = transformers.AutoTokenizer.from_pretrained(source)([QUERY] * 3, TEXTS, padding=True, return_tensors="pt")
    if not getattr(network.encoder.model.config, "type_vocab_size", 0):
        del pairs["token_type_ids"]
    with torch.no_grad():
        expected = network.encoder.model(**pairs, output_hidden_states=True)
        scores, states = network.encoder([pair.input for pair in network.pairs(example)], whole=True)
    torch.testing.assert_close(states, expected.hidden_states[-1][pairs["attention_mask"] > 0], atol=1e-4, rtol=1e-4)
    logits = expected.logits[:, 0] / (4 if is_ranker(folder) else 1)
    assert scores.tolist() == pytest.approx(logits.tolist(), abs=1e-5)
    assert network_scores(network, [example], "float32") == pytest.approx(logits.tolist(), abs=1e-5)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_a_pretrained_cross_encoder_scores_as_in_transformers(tiny, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(attention, "one_by_one", lambda rows: not as_on_a_gpu)
    assert is_ranker(tiny)
    assert_scores_as_transformers(tiny, TINY)


@pytest.mark.parametrize("family", [*PACKED_FAMILIES, "distilbert", "albert"])
def test_any_bert_like_folder_loads(family, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(family, vocab_size=30522, pad_token_id=0, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "source")
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(tmp_path / "source")
    fetch_encoder(str(tmp_path / "source"), tmp_path / "encoder")
    assert not is_ranker(tmp_path / "encoder")
    assert_scores_as_transformers(tmp_path / "encoder", TINY)


def test_what_is_no_encoder_is_refused(tmp_path):
    transformers.AutoConfig.for_model("gpt2").save_pretrained(tmp_path / "gpt2")
    for name, message in [("gpt2", "not a BERT-like encoder"), ("absent", "cannot be loaded")]:
        with pytest.raises(SessionRankError, match=message):
            fetch_encoder(str(tmp_path / name), tmp_path / "encoder")


def test_an_encoder_with_missing_weights_is_refused(tmp_path):
    model, folder = transformers.AutoModelForSequenceClassification.from_pretrained(TINY), tmp_path / "broken"
    kept = {name: weight for name, weight in model.state_dict().items() if ".layer.1." not in name}
    model.save_pretrained(folder, state_dict=kept)
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(folder)
    with pytest.raises(SessionRankError, match=r"16 of its weights are missing, such as bert\.encoder\.layer\.1"):
        fetch_encoder(str(folder), tmp_path / "encoder")


def test_text_that_spells_a_special_token_stays_text(tiny):
    tokens = load_tokens(tiny)
    assert tokens.of("a [SEP] [CLS] [MASK] [EOS]") == tokens.of("a [ sep ] [ cls ] [ mask ] [ eos ]")
    pieces = [("<s>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((letter, -5.0) for letter in "<>/sa ")]
    unigram = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 2))
    unigram.add_special_tokens(["<s>", "</s>", "<unk>"])
    assert min(Tokens(unigram, 2, 512).of("a</s><s>")) > 2


def test_coca_reads_the_papers_input_and_drops_the_oldest_history_first(tiny):
    history = (Turn("one", (Document("a", "two", clicked=True),)), Turn("three", (Document("b", "x", clicked=False),)))

    def read(max_length, title="five six"):
        subject = Subject(tiny, CocaConfig(max_length=max_length))
        (pair,) = subject.network.pairs(subject.example(Case(history, "four", (Document("c", title),))))
        names = {END: "EOS", EMPTY: "EMPTY", 101: "CLS", 102: "SEP"}
        return " ".join(names.get(token) or subject.tokens.text([token]) for token in pair.input.tokens)

    assert read(16) == "CLS one EOS two EOS three EOS EMPTY EOS four EOS SEP five six EOS SEP"
    assert read(16, "five six seven") == "CLS three EOS EMPTY EOS four EOS SEP five six seven EOS SEP"
    assert read(16, "six " * 99) == "CLS four EOS SEP " + "six " * 10 + "EOS SEP"


def test_hba_starts_as_its_encoder_and_reads_its_window_alone(tiny):
    turns = tuple(Turn(word, (Document(word, word, clicked=True),)) for word in ("zoo", "cat", "car", "war"))
    candidates = tuple(Document("", text) for text in TEXTS)

    def scores(config, history):
        subject = Subject(tiny, config)
        return network_scores(subject.network, [subject.example(Case(history, QUERY, candidates))], "float32")

    assert scores(HbaConfig(), turns) == pytest.approx(scores(CocaConfig(), turns[1:]), abs=1e-5)
    assert scores(HbaConfig(history=0), turns) == pytest.approx(scores(CocaConfig(), ()), abs=1e-5)


@pytest.mark.skipif(not has_instructions("avx2"), reason="this processor scores in floats")
def test_eight_bits_keep_the_order_and_no_score_depends_on_its_batch(tiny):
    subject = Subject(tiny, CocaConfig())
    examples = [subject.example(case) for case, _, _ in simulated(20)]
    exact = network_scores(subject.network, examples, "float32")
    subject.network.encoder.quantize()
    rough = network_scores(subject.network, examples, "auto")
    assert 0 < (rough - exact).std() < 0.05 * exact.std()
    alone = np.concatenate([network_scores(subject.network, [example], "auto") for example in examples])
    assert alone == pytest.approx(rough, abs=1e-5)


def test_the_retriever_gives_the_vectors_of_transformers(tmp_path):
    fetch_encoder(LATIN, tmp_path / "retriever")
    tokens = transformers.AutoTokenizer.from_pretrained(LATIN)(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(LATIN)(**tokens).last_hidden_state
    expected = torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1)).numpy()
    assert load_retriever(tmp_path / "retriever", False).vectors(TEXTS) == pytest.approx(expected, abs=1e-3)
    retriever = load_retriever(tmp_path / "retriever", True)
    first = retriever.vectors(TEXTS[:1])
    assert ((rough := retriever.vectors(TEXTS)) * expected).sum(1).min() > 0.99 and (rough[:1] == first).all()
