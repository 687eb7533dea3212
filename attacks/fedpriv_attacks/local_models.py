"""The victim's own model, which remembers more of its texts than any average does."""

import numpy as np

from fedpriv.threat import View, observed_updates

WINDOWS = 8


def latest_local_model(view: View) -> np.ndarray | None:
    """The weights after the victim's last update that the observer saw, if it saw one."""
    found = None
    for update in observed_updates(view):
        found = update.start + update.change
    return found
