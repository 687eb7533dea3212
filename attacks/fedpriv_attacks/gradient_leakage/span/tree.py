"""Many prefixes of a causal model as one row of tokens, so that each token is run only once."""

from collections.abc import Sequence

import torch

Text = tuple[int, ...]


class Tree:
    """The last token of each prefix, which sees only that prefix. Shorter prefixes come first."""

    def __init__(self, prefixes: Sequence[Text]) -> None:
        places = {text: at for at, text in enumerate(prefixes)}
        self.tokens = torch.tensor([text[-1] for text in prefixes], dtype=torch.int64)
        self.positions = torch.tensor([len(text) - 1 for text in prefixes], dtype=torch.int64)
        self.sees = torch.eye(len(prefixes), dtype=torch.bool)
        self.children: list[list[int]] = [[] for _ in prefixes]
        for at, text in enumerate(prefixes):
            if (parent := places.get(text[:-1])) is not None:
                self.sees[at] |= self.sees[parent]
                self.children[parent].append(at)

    @staticmethod
    def leading_to(texts: Sequence[Text]) -> "Tree":
        """These texts of one length come last, after all of their prefixes."""
        shorter = (text[:size] for size in range(1, len(texts[0])) for text in texts)
        return Tree([*dict.fromkeys(shorter), *texts])
