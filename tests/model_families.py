"""Tiny, randomly initialised models of many families, and an independent look at their outputs.

`python tests/model_families.py` rewrites the table in docs/reference/families.md.
"""

import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import transformers
from padded_batches import assert_same, padded_batch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

import mlpack
from mlpack.hf import token_counts, unpad
from mlpack.torch import FlatCollator, collator_for

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/families.md"
MARKER = "<!-- tests/model_families.py writes the rest of this page. -->\n"
VOCABULARY = 96
WINDOW = 8

_TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LOCAL = {"sliding_window": WINDOW, "head_dim": 16}
_HALF_LOCAL = _LOCAL | {"layer_types": ["sliding_attention", "full_attention"]}

DECODERS = {
    "biogpt": {},
    "bloom": {},
    "cohere": {},
    "deepseek_v4": _EXPERTS
    | {"n_routed_experts": 4, "head_dim": 64, "q_lora_rank": 16, "o_lora_rank": 16},
    "falcon": {},
    "falcon_mamba": {},
    "gemma": {"head_dim": 16},
    "gemma2": _HALF_LOCAL,
    "gemma3_text": _HALF_LOCAL,
    "gpt2": {},
    "gpt_bigcode": {"num_key_value_heads": 1},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": WINDOW},
    "gpt_neox": {},
    "gpt_oss": _HALF_LOCAL | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gptj": {"rotary_dim": 8},
    "granite": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama": {},
    "llama4_text": {
        "head_dim": 16,
        "attention_chunk_size": 80,
        "intermediate_size_mlp": 48,
        "num_local_experts": 2,
    },
    "mamba": {},
    "mistral": _LOCAL,
    "mixtral": {"num_local_experts": 4},
    "mpt": {"max_seq_len": 128},
    "olmo2": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "phi": {},
    "phi3": {"sliding_window": WINDOW},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "qwen3_moe": _EXPERTS | {"num_experts": 4},
    "stablelm": {},
    "starcoder2": {"sliding_window": WINDOW},
}
ENCODERS = {
    "albert": {"embedding_size": 16},
    "bert": {},
    "convbert": {"embedding_size": 32},
    "deberta-v2": {},
    "distilbert": {"hidden_dim": 48},
    "electra": {"embedding_size": 16},
    "fnet": {},
    "modernbert": {"local_attention": 2 * WINDOW, "cls_token_id": 2, "sep_token_id": 3},
    "mpnet": {},
    "roberta": {},
    "xlm-roberta": {},
}
FAMILIES = DECODERS | ENCODERS


def tiny(family, attention="sdpa", head=None, **settings):
    """None if the family does not have this kind of attention."""
    config = AutoConfig.for_model(family, **_TINY | FAMILIES.get(family, {}) | settings)
    head = head or (AutoModelForMaskedLM if family in ENCODERS else AutoModelForCausalLM)
    if attention == "sdpa" and not transformers.MODEL_MAPPING[type(config)]._supports_sdpa:
        return None
    torch.manual_seed(0)
    return head.from_config(config, attn_implementation=attention).eval()


@torch.no_grad()
def largest_difference(model, collator, packs):
    """Between the logits of a real batch, and those of each of its sequences alone."""
    batch = collator(packs)
    del batch["packing"]
    logits = model(**batch).logits
    if len(logits) > 1:
        logits = torch.cat(
            [row[: len(pack["input_ids"])] for row, pack in zip(logits, packs, strict=True)]
        )
    alone = [
        model(input_ids=sequence[None]).logits[0]
        for pack in packs
        for sequence in torch.tensor(pack["input_ids"]).long().split(list(pack["seq_lengths"]))
    ]
    alone = torch.cat(alone)
    return float((logits.flatten(0, -2)[: len(alone)] - alone).abs().max())


def generated_packs(longest=49, max_length=64, **columns):
    """Rows as plain dicts. Each of `columns` is a function of a sequence's tokens."""
    rng = np.random.default_rng(0)
    sequences = [
        rng.integers(4, VOCABULARY, size).tolist() for size in rng.integers(2, longest + 1, 60)
    ]
    others = {name: [make(tokens) for tokens in sequences] for name, make in columns.items()}
    table = pa.table({"input_ids": sequences, **others})
    return mlpack.pack_dataset(table, max_length=max_length, seed=0).to_pylist()


def outcome(family, attention):
    """A cell of the table. A collator that is chosen must be equal by our own comparison too."""
    model = tiny(family, attention)
    if model is None:
        return "no such attention"
    packs = generated_packs()
    try:
        collator = collator_for(model, packs)
    except mlpack.MlpackError as error:
        return "refused: sequences leak" if "changes the output" in str(error) else "refused"
    assert largest_difference(model, collator, packs[:8]) < 2e-6, (family, attention)
    options = [
        f"{name}={value}"
        for name in ("first_position", "seq_idx", "window")
        if (value := getattr(collator, name, None))
    ]
    return f"equal: `{type(collator).__name__}({', '.join(options)})`"


def fast_path(family, attention):
    """For which batches `unpad` accepts it. They must be equal by our own comparison too."""
    model = tiny(family, attention)
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            unpad(model)
    except mlpack.MlpackError:
        return "no"
    for side in ("right", "left"):
        assert_same(model, tiny(family, attention), padded_batch(side))
    assert token_counts(model).computed <= token_counts(model).real, (family, attention)
    packs = generated_packs(labels=lambda tokens: tokens)
    collator = collator_for(model, packs)
    assert isinstance(collator, FlatCollator), (family, attention)
    assert largest_difference(model, collator, packs[:8]) < 2e-6, (family, attention)
    is_padded_only = any("Only padded batches" in str(each.message) for each in warned)
    return "padded batches only" if is_padded_only else "yes"


def table_row(family):
    cells = {attention: outcome(family, attention) for attention in ("eager", "sdpa")}
    offered = [attention for attention, cell in cells.items() if cell != "no such attention"]
    (fast,) = {fast_path(family, attention) for attention in offered}
    return f"| `{family}` | {fast} | {cells['eager']} | {cells['sdpa']} |"


def table_heading():
    return f"These are the results with transformers {transformers.__version__}."


if __name__ == "__main__":
    lines = [
        table_heading(),
        "",
        "| Family | Fast path | Eager attention | SDPA |",
        "|---|---|---|---|",
    ]
    lines += [table_row(family) for family in sorted(FAMILIES)]
    introduction = PAGE.read_text().partition(MARKER)[0]
    PAGE.write_text(introduction + MARKER + "\n" + "\n".join(lines) + "\n")
