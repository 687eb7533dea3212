"""Texts from a transformer's update, by the span test of Petrov et al. (2024, DAGER).

`tokens` reads which tokens occur, and `placement` where. `prefixes` and `endings` join them into
the texts of a causal model, and `sweeps` into those of an encoder.
"""

from itertools import islice

import numpy as np

from fedpriv.errors import InputError
from fedpriv.threat import Network, NoGuess, Setting, View, observed_updates
from fedpriv.threat.texts import TextGuess, is_language_model, padded, text_model
from fedpriv_attacks.gradient_leakage.mixture import records_in, records_per_upload
from fedpriv_attacks.gradient_leakage.span.endings import Found, end
from fedpriv_attacks.gradient_leakage.span.gradient import Gradient
from fedpriv_attacks.gradient_leakage.span.placement import place
from fedpriv_attacks.gradient_leakage.span.prefixes import grow
from fedpriv_attacks.gradient_leakage.span.sweeps import sort_into_texts
from fedpriv_attacks.gradient_leakage.span.tokens import joined, tokens_in_embeddings
from fedpriv_attacks.gradient_leakage.span.transformer import Transformer
from fedpriv_attacks.gradient_leakage.span.tree import Text

_MOST_TEXTS = 256
_MOST_BLURRED_TEXTS = 16
"""So many are searched for where no span is exact, and the search has little hope."""
_USUAL_LENGTH = 16
"""The tokens of a text, where noise hides how many there are."""
_NO_TOKENS = (
    "The attack reads tokens from the embeddings or from the first attention layer, and found none "
    "there: they may be frozen. Another attack may read more from the layers that are trained."
)


def check_span(network: Network, method: str | None) -> None:
    """Where no method was named, the attack runs in any case and says what stood in its way."""
    if not network.task.reads_text:
        raise InputError("method: span recovers text, and these records are none. Remove the key.")
    if method not in (None, "span"):
        raise InputError(f"method: {method} recovers images and tables. For text, use span.")
    if method and text_model(network).trains == "head" and not is_language_model(network):
        raise InputError(
            "method: span reads the gradients of the transformer's own layers, and model.train: "
            "head trains none of them. Remove the attack."
        )


def read_texts(view: View, most: int, updates: int, *, is_noised: bool) -> TextGuess | NoGuess:
    """Up to `most` texts, from the first so many updates that may be the victim's."""
    setting, model = view.setting, Transformer(view.network)
    texts: dict[Text, float] = {}
    doubts: list[str | None] = []
    tokens, seen = [], observed_updates(view)
    for number, update in enumerate(islice(seen, updates)):
        if not np.isfinite(update.change).all():
            return NoGuess("An update is not finite. Lower the learning rate.")
        stream = view.streams.torch("span", number)
        gradient = Gradient(model, update, setting, is_noised=is_noised, stream=stream)
        in_embeddings = tokens_in_embeddings(gradient)
        if obstacle := _obstacle(gradient):
            tokens.append(in_embeddings.sure if len(in_embeddings.sure) else in_embeddings.likely)
            doubts.append(obstacle)
            continue
        count = records_in(update, setting) or len(setting.client_sizes) * records_per_upload(
            setting
        )
        is_exact = gradient.span(gradient.context_probes[0]).is_exact
        wanted = min(count, _MOST_TEXTS if is_exact else _MOST_BLURRED_TEXTS)
        if not is_exact and not is_noised:
            gradient.shorten_search()
        placement = place(gradient, in_embeddings)
        if not any(len(each) for each in placement.possible):
            doubts.append(_NO_TOKENS)
            continue
        if model.is_causal:
            candidates = joined(in_embeddings.likely, placement.tokens)
            found = end(gradient, grow(gradient, placement, wanted), candidates)
        else:
            found = sort_into_texts(gradient, placement, wanted)
        texts |= {text: max(fit, texts.get(text, fit)) for text, fit in found.texts.items()}
        tokens.append(placement.tokens if len(placement.tokens) else in_embeddings.likely)
        doubts.append(_shortfall(gradient, found, setting, count, is_exact=is_exact))
    known = joined(*tokens).numpy()
    if not texts and not len(known):
        return NoGuess(next(filter(None, doubts), "It saw no update that could be the victim's."))
    if next(seen, None) is not None and not is_noised:
        doubts.append(f"It searched the first {updates} updates only. Raise `updates`.")
    surest = sorted(texts, key=texts.__getitem__, reverse=True)[:most]
    return TextGuess(
        records=padded([np.array(text) for text in surest], setting.input_shape[0]),
        tokens=known,
        doubt=next(filter(None, doubts), None),
    )


def _obstacle(gradient: Gradient) -> str | None:
    """Why tokens are the most that can be read."""
    if not gradient.context_probes:
        return (
            "No linear layer inside the transformer has changed, so the attack cannot put tokens "
            "in order. Another attack may read more from the layers that are trained."
        )
    if not gradient.model.takes_masks:
        kind = gradient.model.body.config.model_type
        return f"The attack cannot search for texts with a model of the type {kind}."
    return None


def _shortfall(
    gradient: Gradient, found: Found, setting: Setting, count: int, *, is_exact: bool
) -> str | None:
    """Why the update may hold more than was found, other than for its noise."""
    if found.is_whole:
        return None
    if setting.training.optimizer == "adam":
        return "Adam's steps break the span test. An attack made for Adam may recover more."
    if gradient.is_exhausted and (is_exact or gradient.is_noised):
        return "The search reached its limit of work. A longer one may recover more."
    # Noise gets no credit for hiding texts that were too many for the test in any case.
    tokens = count * min(gradient.model.length, _USUAL_LENGTH)
    if gradient.is_noised and tokens < min(probe.width for probe in gradient.context_probes):
        return None
    if is_exact:
        return "The texts found do not account for the update, so a better search may find more."
    limit = "LoRA's rank" if gradient.model.module.trains == "lora" else "the model's width"
    return (
        f"The span test needs an undistorted update with fewer tokens than {limit}, which this is "
        "not. Another attack may recover more."
    )
