"""Limits on a run's length, beyond which it would never end."""

MAX_RECORDS = 10_000_000
MAX_ROUNDS = 1_000_000
MAX_CLIENT_STEPS = 10**9
"""One client's steps over the whole run, which is also as far as the tight accountant goes."""
MAX_TOTAL_STEPS = 10**10
MAX_LAYERS = 1_000


def excess_of_steps(rounds: int, steps: float, steps_of_all: float, fraction: float) -> str | None:
    """Why the run is too long, if it is.

    `steps` are the largest client's in one round, and `steps_of_all` the sum over all clients,
    of which `fraction` take part in a round.
    """
    turns = max(rounds * fraction, min(rounds, 1))
    for count, limit, whose in (
        (turns * steps, MAX_CLIENT_STEPS, "one client"),
        (turns * steps_of_all, MAX_TOTAL_STEPS, "all clients together"),
    ):
        if count > limit:
            return (
                f"{rounds:,} rounds come to at least {count:,.0f} steps for {whose}, and the limit "
                f"is {limit:,}. Lower rounds, training.epochs or training.steps"
            )
    return None
