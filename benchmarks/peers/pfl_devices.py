"""The cross-device job on Apple's pfl."""

import json
import sys

import digits
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism

CLIENTS, COHORT, ROUNDS = 1000, 100, 100
path = sys.argv[1]
images, labels = digits.load(path, "train")
shares = list(zip(images.chunk(CLIENTS), labels.chunk(CLIENTS), strict=True))
network = digits.build("shokri_mlp")
network.loss = lambda x, y: torch.nn.functional.cross_entropy(network(x), y)
network.metrics = lambda x, y: {}
accuracies = []


class Evaluation(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        accuracies.append(digits.accuracy(network, path))
        return False, Metrics()


clients = FederatedDataset(
    lambda client: Dataset(shares[client], user_id=client),
    get_user_sampler("random", list(range(CLIENTS))),
)
noise = CentrallyAppliedPrivacyMechanism(GaussianMechanism(1.0, relative_noise_stddev=1.0))
FederatedAveraging().run(
    algorithm_params=NNAlgorithmParams(
        central_num_iterations=ROUNDS,
        evaluation_frequency=ROUNDS + 1,
        train_cohort_size=COHORT,
        val_cohort_size=0,
    ),
    backend=SimulatedBackend(training_data=clients, val_data=None, postprocessors=[noise]),
    model=PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
    model_train_params=NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=0.05, local_batch_size=20
    ),
    model_eval_params=NNEvalHyperParams(local_batch_size=None),
    callbacks=[Evaluation()],
    send_metrics_to_platform=False,
)
print(json.dumps({"accuracy": accuracies[-1]}))
