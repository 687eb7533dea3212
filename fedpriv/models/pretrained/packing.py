"""Run the texts of a batch as one row of tokens, so that no layer computes on padding.

Attention alone joins positions in the architectures listed here. For it the row is taken apart into
texts again, so no value of one text ever meets another's.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from fedpriv.models.layout import laid_out
from fedpriv.models.pretrained.base import first_position

_DECODERS = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta")
_ATTENTION = "fedpriv_packed"


class _Row:
    """Where the tokens of a right-padded batch lie in one row."""

    def __init__(self, present: Tensor) -> None:
        lengths = present.sum(1, keepdim=True)
        self.present = present[:, : int(lengths.max())]
        self.records, self.positions = self.present.nonzero(as_tuple=True)
        # Padding repeats its own text's last token.
        own = torch.arange(self.present.shape[1], device=present.device).minimum(lengths - 1)
        self.places = lengths.cumsum(0) - lengths + own

    def unpacked(self, heads: Tensor) -> Tensor:
        """From (1, heads, tokens, width) to (texts, heads, positions, width)."""
        tokens = heads[0].transpose(0, 1).index_select(0, self.places.flatten())
        return tokens.unflatten(0, self.places.shape).transpose(1, 2)


_ROW: ContextVar[_Row | None] = ContextVar("row", default=None)


def can_pack(config: Any, length: int) -> bool:
    window = getattr(config, "sliding_window", None)
    return config.model_type in _DECODERS + _ENCODERS and not (window and window < length)


def allow_packing(model: Any) -> None:
    """Called in any other way than through `run_packed`, the model computes what it did before."""
    register_attention()
    model.set_attn_implementation(_ATTENTION)


def register_attention() -> None:
    """Every process that runs a packing model has to call this."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(_ATTENTION, _attention)
    AttentionMaskInterface.register(_ATTENTION, _mask)


def run_packed(body: Any, x: Tensor) -> Tensor:
    """The last hidden state of each token, text after text. Every text needs a token."""
    row = _Row(x >= 0)
    inputs = {
        "input_ids": x[row.records, row.positions][None],
        "position_ids": row.positions[None] + first_position(body.config),
    }
    if hasattr(body.config, "type_vocab_size"):
        inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    token = _ROW.set(row)
    try:
        with laid_out(row.records[None]):
            # With a mask of four axes, transformers neither makes one nor looks for packed texts.
            unused = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=x.device)
            return body(**inputs, attention_mask=unused, use_cache=False)[0][0]
    finally:
        _ROW.reset(token)


def _mask(*arguments: Any, **options: Any) -> Tensor | None:
    from transformers.masking_utils import sdpa_mask

    return None if _ROW.get() else sdpa_mask(*arguments, **options)


def _attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    if (row := _ROW.get()) is None:
        return sdpa_attention_forward(layer, query, key, value, mask, **options)
    is_causal = bool(layer.is_causal)
    output, _ = sdpa_attention_forward(
        layer,
        row.unpacked(query),
        row.unpacked(key),
        row.unpacked(value),
        None if is_causal else row.present[:, None, None],
        dropout=options.get("dropout", 0.0),
        scaling=options.get("scaling"),
        is_causal=is_causal,
    )
    return output[row.records, row.positions][None], None
