"""Pretrained encoders: fetched once into a folder, which is all that is read from then on."""

from pathlib import Path

import torch
from tokenizers import Tokenizer

from sessionrank import storage
from sessionrank.data import pretrained
from sessionrank_models.search.encoder import Encoder
from sessionrank_models.search.retriever import Retriever
from sessionrank_models.search.tokens import Tokens

_FACTS = "encoder.json"


def fetched_encoder(name: str, root: Path, key: str = "model.encoder") -> Path:
    """Its folder under `root`, fetched now unless it is there."""
    folder = (
        root
        / f"encoder-{storage.fingerprint(files) if (files := pretrained.encoder_files(name)) else storage.digest(name)}"
    )
    if not (folder / _FACTS).exists():
        fetch_encoder(name, folder, key)
    return folder


def fetch_encoder(name: str, folder: Path, key: str = "model.encoder") -> None:
    """Save a model of the hub, or of a folder, as a sequence classifier. No code of the model's is run."""
    safe = {"trust_remote_code": False}
    with pretrained.loading(name, key) as (transformers, source):
        config = transformers.AutoConfig.from_pretrained(source, **safe)
        if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            raise ValueError(f"{config.model_type} is not a BERT-like encoder")
        ranks = any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ())
        config.num_labels = config.num_labels if ranks else 1
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **safe)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(f"its {type(tokenizer).__name__} cannot be saved as a tokenizer.json")
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # for the head, if it is new
            classifier = transformers.AutoModelForSequenceClassification
            model, found = classifier.from_pretrained(
                source, config=config, dtype=torch.float32, output_loading_info=True, **safe
            )
        needed = (name for name in found["missing_keys"] if ranks or name.startswith(model.base_model_prefix))
        pretrained.require_whole(tokenizer, needed)
        facts = {"ranks": ranks, "unknown": tokenizer.unk_token_id, "pools_first": pretrained.pools_first(source)}
    facts["positions"] = min(tokenizer.model_max_length, config.max_position_embeddings - 2)
    with storage.publishing(folder, keep_existing=True, last=_FACTS) as draft:
        model.save_pretrained(draft)
        tokenizer.backend_tokenizer.save(str(draft / "tokenizer.json"))
        storage.write_json(draft / _FACTS, facts)


def is_ranker(folder: Path) -> bool:
    """Whether it is a cross-encoder, with a trained head."""
    return bool(storage.read_json(folder / _FACTS)["ranks"])


def load_tokens(folder: Path) -> Tokens:
    facts = storage.read_json(folder / _FACTS)
    return Tokens(Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes()), facts["unknown"], facts["positions"])


def load_encoder(folder: Path, tokens: Tokens) -> Encoder:
    classifier = pretrained.transformers().AutoModelForSequenceClassification
    with storage.fetched(folder) as local:
        return Encoder(classifier.from_pretrained(local, local_files_only=True), tokens, is_ranker(folder))


def load_retriever(folder: Path, quantized: bool, device: str = "cpu") -> Retriever:
    encoder = load_encoder(folder, load_tokens(folder)).to(device)
    if quantized:
        encoder.quantize()
    return Retriever(encoder, storage.read_json(folder / _FACTS).get("pools_first", False))
