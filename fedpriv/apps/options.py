"""What the user says about an app: the claim, and any mechanism of its own."""

import math
import re
import shlex
from dataclasses import asdict, dataclass
from typing import get_args

from fedpriv.apps.project import Project
from fedpriv.apps.watching.observations import Kind, Mechanism
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import Observer

DEFAULT_TIMEOUT = 90.0


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is the flag of that name."""

    claim: float | None = None
    delta: float | None = None
    unit: str | None = None
    observer: str | None = None
    data: str | None = None
    mechanism: str | None = None
    clip_norm: float | None = None
    noise_multiplier: float | None = None
    sample_rate: float | None = None
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        for name, most in (
            ("claim", math.inf),
            ("delta", 1),
            ("clip_norm", math.inf),
            ("noise_multiplier", math.inf),
            ("sample_rate", math.nextafter(1, 2)),
            ("timeout", math.inf),
        ):
            value = getattr(self, name)
            if value is not None and not 1e-200 <= value < most:
                bound = "finite" if most == math.inf else "below 1" if most == 1 else "at most 1"
                raise InputError(f"{_flag(name)}: {value} has to be above 0 and {bound}.")
        if self.unit == "person":
            raise InputError("--unit: the audit cannot tell whose a record is. Use record.")
        for name, choices in (
            ("unit", ("record", "participant")),
            ("observer", get_args(Observer)),
            ("mechanism", get_args(Kind)),
        ):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(
                    f"{_flag(name)}: {value!r} is not known. {suggestion(value, choices)}"
                )
        if self.data is not None and not re.fullmatch(r"[\w.]+:\w+", self.data):
            raise InputError(
                f"--data: {self.data!r} is not module:function, as in myapp.task:load_data."
            )
        self._check_declaration()

    def _check_declaration(self) -> None:
        for name in ("clip_norm", "noise_multiplier"):
            if (getattr(self, name) is None) != (self.mechanism is None):
                raise InputError(
                    "--mechanism, --clip-norm and --noise-multiplier declare hand-written DP "
                    "together. Give all three; Opacus and Flower's mods and wrappers need none."
                )
        if self.sample_rate is not None and self.mechanism != "dp_sgd":
            raise InputError("--sample-rate applies only with --mechanism dp_sgd.")

    @property
    def declared(self) -> Mechanism | None:
        if self.clip_norm is None or self.noise_multiplier is None:
            return None
        return Mechanism(
            kind=self.mechanism,  # type: ignore[arg-type]
            name="the app's own code, as declared",
            clip_norm=self.clip_norm,
            noise_multiplier=self.noise_multiplier,
            is_declared=True,
            divisor=1 if self.mechanism == "local_dp" else None,
            sample_rate=self.sample_rate,
        )

    def command(self, project: Project, run_config: str) -> str:
        """The command that repeats the audit."""
        default = asdict(Options())
        given = {name: value for name, value in asdict(self).items() if value != default[name]}
        given = {
            "nodes": project.nodes,
            **({"run_config": run_config} if run_config else {}),
            **given,
        }
        flags = [word for name, value in given.items() for word in (_flag(name), str(value))]
        return shlex.join(["fedpriv", "audit", str(project.folder), *flags])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
