"""Read what Opacus is set to do at each step, and what it tells the app of its ε."""

from typing import Any

from opacus import PrivacyEngine, accountants, privacy_engine
from opacus.accountants import utils
from opacus.optimizers import DPOptimizer

from fedpriv.apps.watching.observations import Mechanism, Report
from fedpriv.apps.watching.patching import around
from fedpriv.apps.watching.watcher import Watcher

_ADAPTIVE = "Opacus's adaptive clipping changes its norm by a count that replays cannot hold fixed."


def watch_opacus(watcher: Watcher) -> None:
    @around(DPOptimizer, "__init__")
    def built(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.built_at = watcher.place()

    @around(DPOptimizer, "scale_grad")
    def scale(original: Any, self: Any) -> None:
        """Every kind of DPOptimizer calls this between its noise and its step."""
        original(self)
        is_mean = self.loss_reduction == "mean"
        adapts = hasattr(self, "unclipped_num_std") or hasattr(self, "_adjusted_noise_multiplier")
        mechanism = Mechanism(
            kind="dp_sgd",
            name="Opacus",
            clip_norm=float(self.max_grad_norm),
            noise_multiplier=float(self.noise_multiplier),
            place=getattr(self, "built_at", ""),
            divisor=self.expected_batch_size * self.accumulated_iterations if is_mean else 1,
            obstacle=_ADAPTIVE if adapts else None,
        )
        watcher.expect(mechanism)

    @around(PrivacyEngine, "__init__")
    def engine(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.accountant.built_at = watcher.place()

    for kind in (
        accountants.PRVAccountant,
        accountants.RDPAccountant,
        accountants.GaussianAccountant,
    ):

        @around(kind, "get_epsilon")
        def get_epsilon(original: Any, self: Any, delta: float, *args: Any, **kwargs: Any) -> float:
            question = repr((type(self).__name__, self.history, delta, args, kwargs))
            epsilon = watcher.answer(question, lambda: original(self, delta, *args, **kwargs))
            report = Report(
                by="accountant",
                epsilon=float(epsilon),
                delta=float(delta),
                steps=sum(steps for _, _, steps in self.history),
                place=getattr(self, "built_at", "") or watcher.place(),
            )
            watcher.reported(report)
            return epsilon

    for module in (utils, privacy_engine):

        @around(module, "get_noise_multiplier")
        def calibrate(original: Any, **given: Any) -> float:
            plain = {k: v for k, v in given.items() if isinstance(v, int | float | str)}
            multiplier = watcher.answer(repr(plain), lambda: original(**given))
            report = Report(
                by="calibration",
                epsilon=float(given["target_epsilon"]),
                delta=float(given["target_delta"]),
                steps=given.get("steps") or int(given["epochs"] / given["sample_rate"]),
                place=watcher.place(),
            )
            watcher.reported(report)
            return multiplier
