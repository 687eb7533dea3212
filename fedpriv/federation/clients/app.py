"""The ClientApp: download, train, protect, upload."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedpriv.accounting import Event, UnprotectedEvent, events_to_json
from fedpriv.federation import wire
from fedpriv.federation.clients.members import Members
from fedpriv.mechanisms import Upload, admit, protect, train_locally
from fedpriv.models import build_loss, evaluate
from fedpriv.records import Records
from fedpriv.threat import Turn

CLIENT_KEY = "partition-id"
LOCAL_MODEL = "local-model"
KEEP_MODEL = "keep-model"
"""Set in a message's config, it tells the client to keep its trained model for its next turn."""
SHARD = "test-shard"


def build_client_app(members_for: Callable[[Context], Members]) -> ClientApp:
    """The app holds no state of its own: what a client keeps is in its Flower Context."""
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return Message(_train(members_for(context), message, context), reply_to=message)

    @app.evaluate()
    def test(message: Message, context: Context) -> Message:
        return Message(_evaluate(members_for(context), message, context), reply_to=message)

    @app.query()
    def introduce(message: Message, context: Context) -> Message:
        """Say which client this node plays, or hand over a model that was never shared."""
        content = RecordDict({wire.METRICS: MetricRecord({CLIENT_KEY: _client(context)})})
        if LOCAL_MODEL in message.content[wire.CONFIG] and LOCAL_MODEL in context.state:
            content[wire.ARRAYS] = context.state[LOCAL_MODEL]
        return Message(content, reply_to=message)

    return app


def _client(context: Context) -> int:
    return int(context.node_config[CLIENT_KEY])


def _current_model(members: Members, message: Message, context: Context) -> np.ndarray:
    """The client's own model, with whatever it downloads laid over it."""
    download = None
    if wire.ARRAYS in message.content:
        download = wire.vector_of(message, members.network.size)
        if download.indices is None:
            return download.values
    own = members.initial
    if LOCAL_MODEL in context.state:
        own = wire.unpack_dense(cast(ArrayRecord, context.state[LOCAL_MODEL]))
    if download is not None:
        own = own.copy()
        own[download.indices] = download.values
    return own


def _train(members: Members, message: Message, context: Context) -> RecordDict:
    client, config = _client(context), message.content[wire.CONFIG]
    round_number = cast(int, config[wire.ROUND])
    recipe = members.recipes[client]
    streams = members.streams.child("client", client, round_number)
    start = _current_model(members, message, context)
    records = members.records.take(members.rows[client])
    events: tuple[Event, ...] = ()
    if client in members.adversaries:
        upload = admit(_adversary_turn(members, client, round_number, start, records), recipe)
        return _reply(upload, len(records), (UnprotectedEvent(reason="It is malicious."),))
    if client in members.fixed_updates:
        update = np.array(members.fixed_updates[client].dense())
    else:
        update, events = train_locally(
            members.network,
            start,
            records,
            recipe,
            streams,
            proximal_mu=cast(float, config.get("proximal-mu", 0.0)),
            canaries=members.gradient_canaries.get(client),
        )
    if config.get(KEEP_MODEL):
        context.state[LOCAL_MODEL] = wire.pack(start + update)
    upload, upload_events = protect(update, recipe, streams)
    shares = wire.ARRAYS in message.content
    return _reply(upload if shares else None, len(records), events + upload_events)


def _reply(upload: Upload | None, records: int, events: tuple[Event, ...]) -> RecordDict:
    """Neither a loss nor anything else computed from the records goes back, but the upload."""
    content = RecordDict()
    if upload is not None:
        content[wire.ARRAYS] = wire.pack(upload)
    content[wire.METRICS] = MetricRecord({wire.RECORD_COUNT: records})
    content[wire.RECEIPT] = ConfigRecord(
        {"events": events_to_json(events), "bytes": upload.nbytes if upload else 0}
    )
    return content


def _adversary_turn(
    members: Members, client: int, round_number: int, start: np.ndarray, records: Records
) -> Upload:
    """The attack gets copies and streams of its own; its closures hold nothing of `members`."""
    assert members.adversary_streams is not None
    streams = members.adversary_streams.child("turn", round_number)
    recipe = members.recipes[client]
    plain = replace(recipe, dp_sgd=None)
    network, scratch = members.network.clone(), members.network.clone()
    network.load(start)
    scratch.load(start)

    def honest_upload(chosen: Records) -> Upload:
        update, _ = train_locally(scratch, start, chosen, recipe, streams)
        return protect(update, recipe, streams)[0]

    turn = Turn(
        round=round_number,
        network=network,
        own_records=records,
        honest_upload=honest_upload,
        honest_update=lambda chosen: train_locally(scratch, start, chosen, plain, streams)[0],
    )
    return members.adversaries[client].take_turn(turn)


def _evaluate(members: Members, message: Message, context: Context) -> RecordDict:
    shard = message.content[wire.CONFIG].get(SHARD)
    test = members.test if shard is None else members.test_shards[cast(int, shard)]
    members.network.load(_current_model(members, message, context))
    result = evaluate(members.network, test, build_loss(members.recipes[0].training.loss))
    metrics = {"accuracy": result.accuracy, "loss": result.loss, wire.RECORD_COUNT: len(test)}
    return RecordDict({wire.METRICS: MetricRecord(dict(metrics))})
