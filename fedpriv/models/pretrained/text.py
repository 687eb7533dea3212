"""Pretrained text models on rows of token numbers, which are padded on the right with -1."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fedpriv.models.layout import laid_out
from fedpriv.models.pretrained import packing
from fedpriv.models.pretrained.likelihood import chosen, log_probabilities
from fedpriv.models.pretrained.source import Source
from fedpriv.models.pretrained.tokenizer import PretrainedTokenizer
from fedpriv.models.pretrained.wrapper import FineTuned
from fedpriv.scenario.schema import ModelConfig

_TOKENS_AT_ONCE = 1024  # where no gradient is needed


class TextModel(FineTuned):
    """Texts are packed where the architecture allows it, and otherwise run one at a time."""

    def __init__(self, model: Any, source: Source, config: ModelConfig, length: int) -> None:
        super().__init__(model, source, config)
        self.tokenizer = PretrainedTokenizer.of(source)
        self.positions = max(length // 4, 1)  # most texts are far shorter than the longest
        self.packs = packing.can_pack(model.config, length) and self._packing_works()

    def __setstate__(self, state: Any) -> None:
        packing.register_attention()
        super().__setstate__(state)

    def hidden_states(self, x: Tensor) -> Tensor:
        """The last hidden state of each token that is no padding, text after text."""
        body = self.model.base_model
        if self.packs:
            return packing.run_packed(body, x)
        return _one_by_one(x, lambda _, tokens: body(input_ids=tokens)[0][0])

    def _packing_works(self) -> bool:
        """Another version of transformers may run a listed architecture in another way."""
        # Token 1 is left out, since RoBERTa takes it for padding.
        x = torch.tensor([[3, 0, 4, -1], [2, -1, -1, -1], [4, 0, 2, 3]])
        body = self.model.base_model
        with torch.no_grad():
            apart = _one_by_one(x, lambda _, tokens: body(input_ids=tokens)[0][0])
            try:
                packing.allow_packing(self.model)
                together = packing.run_packed(body, x)
            except Exception:
                return False
        is_alike = together.shape == apart.shape
        return is_alike and bool((together - apart).norm() <= 1e-4 * apart.norm())


class CausalLanguageModel(TextModel):
    """From tokens (N, L) to the log-probability of each but the first (N, L - 1), 0 at padding."""

    def forward(self, x: Tensor) -> Tensor:
        return _in_parts(x, self._log_probabilities)

    def next_token_logits(self, x: Tensor) -> Tensor:
        """The logits (N, vocabulary) of the token that follows each row's text."""
        return _in_parts(x, self._next_token_logits)

    def _log_probabilities(self, x: Tensor) -> Tensor:
        is_predicted = x[:, 1:] >= 0
        # A text's last token predicts nothing, so it is not run. A lone token has to be.
        is_input = is_predicted.clone()
        is_input[:, 0] = True
        inputs, targets = x[:, :-1].masked_fill(~is_input, -1), x[:, 1:].clamp(min=0)
        records, positions = is_input.nonzero(as_tuple=True)
        if self.packs:
            hidden = self.features(inputs, self.hidden_states)
            head = self.model.get_output_embeddings()
            found = log_probabilities(head, hidden, targets[records, positions], records)
        else:  # the model may do more than apply its head, such as cap the logits
            found = _one_by_one(
                inputs, lambda at, own: chosen(self._logits(own), targets[at, : own.shape[1]])
            )
        spread = found.new_zeros(is_input.shape).index_put((records, positions), found)
        return spread.masked_fill(~is_predicted, 0)

    def _next_token_logits(self, x: Tensor) -> Tensor:
        if not self.packs:
            return _one_by_one(x, lambda _, tokens: self._logits(tokens)[-1:])
        last = (x >= 0).sum(1).cumsum(0) - 1
        return self.model.get_output_embeddings()(self.hidden_states(x)[last])

    def _logits(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens, use_cache=False).logits[0]


class TextClassifier(TextModel):
    """From tokens (N, L) to (N, outputs): a new linear head on the mean of the hidden states."""

    def __init__(
        self, model: Any, source: Source, config: ModelConfig, length: int, outputs: int
    ) -> None:
        super().__init__(model, source, config, length)
        with torch.no_grad():
            width = self.hidden_states(torch.ones(1, 1, dtype=torch.int64)).shape[1]
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # With no special tokens, an empty text is all padding. It is read as token 0.
        x = torch.cat([x[:, :1].clamp(min=0), x[:, 1:]], dim=1)
        return self.head(self.features(x, lambda rows: _in_parts(rows, self._pooled)))

    def _pooled(self, x: Tensor) -> Tensor:
        texts = self.hidden_states(x).split((x >= 0).sum(1).tolist())
        return torch.stack([each.mean(0) for each in texts])


def _one_by_one(x: Tensor, run: Callable[[int, Tensor], Tensor]) -> Tensor:
    """`run` gets a record's number and its tokens, as a batch of one without padding."""
    found = []
    for record, length in enumerate((x >= 0).sum(1).tolist()):
        with laid_out(torch.tensor([record], device=x.device)):
            found.append(run(record, x[record : record + 1, :length]))
    return torch.cat(found)


def _in_parts(x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
    """Without a graph to keep, a few texts at a time need less memory and stay in cache."""
    if torch.is_grad_enabled():
        return run(x)
    part = ((x >= 0).sum(1).cumsum(0) - 1) // _TOKENS_AT_ONCE
    sizes = part.unique_consecutive(return_counts=True)[1].tolist()
    return torch.cat([run(rows) for rows in x.split(sizes)])
