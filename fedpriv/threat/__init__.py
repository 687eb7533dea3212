"""All that an attack plugin imports: the protocol, the views, and the tools of a client.

Each question has a module of its own, with its challenge and its guess. `reference` trains
reference federations.
"""

from fedpriv.cores import parallel_map
from fedpriv.mechanisms import NonFiniteError, Recipe, Upload, admit, protect
from fedpriv.mechanisms.client_dp import ClientDp
from fedpriv.mechanisms.dp_sgd import DpSgd, sample_rate
from fedpriv.mechanisms.selective import DEFAULT_BOUND
from fedpriv.mechanisms.transform import Transform
from fedpriv.models import Network, Slot
from fedpriv.models.stacks import streamlined
from fedpriv.records import Column, Records
from fedpriv.scenario.schema import (
    Count,
    Fraction,
    Index,
    NonNegative,
    Observer,
    Positive,
    TrainingConfig,
)
from fedpriv.streams import Streams
from fedpriv.tasks import Task
from fedpriv.threat.attack import OBSERVERS, Attack, AttackOptions, Guess, NoGuess, Question
from fedpriv.threat.decoding import Decoder
from fedpriv.threat.model import Adversary, Threat, Turn
from fedpriv.threat.server import Dispatch, Response, ServerAdversary
from fedpriv.threat.traits import StrategyTraits
from fedpriv.threat.updates import (
    Update,
    decoded_model,
    observed_updates,
    own_share,
    received_uploads,
    updates_caveat,
    upload_decoder,
    watch_updates,
)
from fedpriv.threat.view import Setting, Sighting, View, Watch
from fedpriv.training import train_locally

__all__ = [
    "DEFAULT_BOUND",
    "OBSERVERS",
    "Adversary",
    "Attack",
    "AttackOptions",
    "ClientDp",
    "Column",
    "Count",
    "Decoder",
    "Dispatch",
    "DpSgd",
    "Fraction",
    "Guess",
    "Index",
    "Network",
    "NoGuess",
    "NonFiniteError",
    "NonNegative",
    "Observer",
    "Positive",
    "Question",
    "Recipe",
    "Records",
    "Response",
    "ServerAdversary",
    "Setting",
    "Sighting",
    "Slot",
    "StrategyTraits",
    "Streams",
    "Task",
    "Threat",
    "TrainingConfig",
    "Transform",
    "Turn",
    "Update",
    "Upload",
    "View",
    "Watch",
    "admit",
    "decoded_model",
    "observed_updates",
    "own_share",
    "parallel_map",
    "protect",
    "received_uploads",
    "sample_rate",
    "streamlined",
    "train_locally",
    "updates_caveat",
    "upload_decoder",
    "watch_updates",
]
