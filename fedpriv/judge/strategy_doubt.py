"""Why a low score may not count where the strategy departs from what the attacks assume."""

from fedpriv.threat import Setting


def strategy_doubt(setting: Setting) -> str | None:
    title, traits = setting.strategy.title, setting.traits
    if traits.picks_clients:
        return (
            f"{title} picks its own clients, whereas the attack expects those of the schedule. "
            "One that follows the strategy's choice may learn more."
        )
    if traits.varies_learning_rate and setting.observer != "public":
        return (
            f"{title} varies the clients' learning rate, whereas the attack reads every update "
            "with the first. One that follows the changes may learn more."
        )
    return None
