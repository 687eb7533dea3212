"""How likely a language model finds each ending of a prompt, and the ending that it writes."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import Network
from fedpriv.threat.texts import PADDING, padded, text_ends, text_model

_AT_ONCE = 128  # beginnings, each with its attention's keys and a logit for every token


def log_probabilities(network: Network, prompt: np.ndarray, endings: np.ndarray) -> np.ndarray:
    """That of each padded row of tokens, given the prompt."""
    module = text_model(network).eval()
    if not module.packs:  # an architecture whose cache is not known to be reusable
        texts = np.concatenate([np.tile(prompt, (len(endings), 1)), endings], axis=1)
        return network.logits(texts)[:, len(prompt) - 1 :].double().sum(dim=1).numpy()
    tokens = torch.tensor(endings, device=network.device)
    with torch.no_grad():
        start = torch.tensor(prompt[None], device=network.device)
        return _following(module.model, None, start, torch.zeros_like(tokens[:, 0]), tokens)


def _following(
    model: Any, cache: Any, latest: Tensor, branch: Tensor, endings: Tensor
) -> np.ndarray:
    """Run each distinct beginning once, which for 3 digits is 111 tokens in place of 3,000.

    `cache` holds some beginnings but for their `latest` tokens. Ending i follows `branch[i]`.
    """
    body = model.base_model
    # Later versions of transformers 5 have renamed both the argument and the output's field.
    name = "cache" if "cache" in inspect.signature(body.forward).parameters else "past_key_values"
    output = body(input_ids=latest, use_cache=True, **{name: cache})
    logits = model.get_output_embeddings()(output[0][:, -1])
    found = (logits[branch, endings[:, 0]] - logits.logsumexp(1)[branch]).double().cpu().numpy()
    del logits
    (rows,) = (endings[:, 1:] != PADDING).any(dim=1).nonzero(as_tuple=True)
    if not len(rows):
        return found
    longer, place = torch.stack([branch, endings[:, 0]], dim=1)[rows].unique(
        dim=0, return_inverse=True
    )
    for first in range(0, len(longer), _AT_ONCE):
        part, inside = longer[first : first + _AT_ONCE], place // _AT_ONCE == first // _AT_ONCE
        kept = copy.deepcopy(getattr(output, name))
        kept.reorder_cache(part[:, 0])
        found[rows[inside].cpu().numpy()] += _following(
            model, kept, part[:, 1:], place[inside] - first, endings[rows[inside], 1:]
        )
    return found


def completions(network: Network, prompts: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Each prompt's likeliest next token, up to `length` times or until the model ends the text."""
    module: Any = text_model(network).eval()
    starts = np.array([len(prompt) for prompt in prompts])
    texts, rows = padded(prompts, starts.max() + length), np.arange(len(prompts))
    for step in range(length):
        with torch.no_grad():
            logits = module.next_token_logits(torch.tensor(texts, device=network.device))
        texts[rows, starts + step] = logits.argmax(dim=1).cpu().numpy()
    written = texts[rows[:, None], starts[:, None] + np.arange(length)]
    has_ended = np.isin(written, text_ends(network)[1]).cumsum(axis=1) > 0
    return np.where(has_ended, PADDING, written)
