"""Whole models of `transformers` and `torchvision`, with random weights. Loads no PyTorch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Model:
    """One whose name ends in `_train` runs both passes under autocast; the others are all bf16."""

    name: str
    #: The library's name for it.
    architecture: str
    #: Of the input.
    shape: tuple[int, ...]
    #: A class of `transformers`, or nothing for a model of `torchvision`.
    head: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    argument: str = "input_ids"
    #: Of `torch.compile`, for both backends.
    mode: str | None = None

    @property
    def trains(self) -> bool:
        return self.name.endswith("_train")


def text(name: str, architecture: str, head: str, *shape: int, **config: Any) -> Model:
    return Model(name, architecture, shape, head, config)


def vision(name: str, architecture: str, batch: int) -> Model:
    return Model(name, architecture, (batch, 3, 224, 224), argument="x")


PLAIN, CAUSAL, MASKED = "AutoModel", "AutoModelForCausalLM", "AutoModelForMaskedLM"
SMALL = {"hidden_size": 2048, "num_hidden_layers": 3, "num_attention_heads": 32}
GROUPED = {**SMALL, "num_key_value_heads": 8}

# fmt: off
SETS = {
    "models": [
        text("gpt2_train", "gpt2", CAUSAL, 8, 1024, n_layer=6, attn_pdrop=0, resid_pdrop=0,
             embd_pdrop=0),
        text("llama_train", "llama", CAUSAL, 2, 2048, intermediate_size=8192, vocab_size=64128,
             **GROUPED),
        text("bert_train", "bert", MASKED, 16, 512, num_hidden_layers=4),
        text("bert_infer", "bert", PLAIN, 64, 256, num_hidden_layers=6),
        text("qwen3_infer", "qwen3", CAUSAL, 4, 2048, intermediate_size=6144, vocab_size=32000,
             **GROUPED),
        text("gemma2_infer", "gemma2", CAUSAL, 2, 2048, num_hidden_layers=4, vocab_size=32000),
        text("moe_infer", "qwen3_moe", CAUSAL, 2, 2048, num_experts=32, num_experts_per_tok=4,
             vocab_size=32000, **GROUPED),
        text("t5_infer", "t5", "AutoModelForTextEncoding", 32, 512),
        vision("vit_infer", "vit_b_16", 64),
        vision("resnet_infer", "resnet50", 64),
        vision("resnet_train", "resnet18", 128),
        vision("convnext_infer", "convnext_tiny", 64),
    ],
    "others": [
        text("mistral_infer", "mistral", CAUSAL, 2, 4096, intermediate_size=7168,
             sliding_window=1024, **GROUPED),
        text("phi_train", "phi", CAUSAL, 4, 1024, **SMALL),
        text("neox_infer", "gpt_neox", CAUSAL, 4, 2048, intermediate_size=8192, **SMALL),
        text("opt_infer", "opt", CAUSAL, 8, 1024, num_hidden_layers=4),
        text("distilbert_train", "distilbert", MASKED, 32, 256, n_layers=3, dropout=0.0,
             attention_dropout=0.0),
        text("deberta_infer", "deberta-v2", PLAIN, 16, 512, num_hidden_layers=3,
             relative_attention=True, position_buckets=256, pos_att_type=["p2c", "c2p"]),
        text("bart_infer", "bart", "AutoModelForSeq2SeqLM", 16, 512, encoder_layers=3,
             decoder_layers=3),
        Model("clip_infer", "clip_vision_model", (256, 3, 224, 224), PLAIN,
              {"num_hidden_layers": 6}, "pixel_values"),
        Model("whisper_infer", "whisper", (32, 80, 3000), "AutoModelForAudioClassification", {},
              "input_features"),
        vision("mobilenet_train", "mobilenet_v2", 96),
        vision("efficientnet_infer", "efficientnet_b0", 128),
        vision("swin_infer", "swin_t", 64),
        vision("densenet_infer", "densenet121", 64),
        vision("regnet_infer", "regnet_y_1_6gf", 128),
    ],
}
# fmt: on
SETS["batch1"] = [
    replace(model, shape=(1, *model.shape[1:]), mode="reduce-overhead")
    for model in SETS["models"]
    if not model.trains
]

#: For a dry run, which suits a model of text whose configuration has these names.
TINY = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2,
    "num_key_value_heads": 2, "head_dim": 16, "vocab_size": 64,
}  # fmt: skip
