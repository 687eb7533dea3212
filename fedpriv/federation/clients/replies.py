"""A client's reply as the content of a message, and its upload as the server reads it from one."""

import math
from typing import cast

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedpriv.accounting import events_to_json
from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.clients.base import Reply
from fedpriv.mechanisms import Upload
from fedpriv.training.factored import FactoredUpload, Factors, FirstLayer, aligned
from fedpriv.training.inputs import Inputs

_FACTORS = "errors", "inputs", "rest"


class Receipts:
    """Writes all of a reply but its upload. Equal replies share a content, which travels once."""

    def __init__(self) -> None:
        self._contents: dict[object, RecordDict] = {}

    def shared(self, reply: Reply) -> RecordDict:
        """Not to be changed."""
        upload = reply.upload
        key = reply.records, tuple(reply.events), upload and (upload.nbytes, upload.count)
        if key not in self._contents:
            self._contents[key] = receipt(reply)
        return self._contents[key]


def receipt(reply: Reply) -> RecordDict:
    """The content of a reply, without its upload."""
    upload = reply.upload
    metrics = MetricRecord({wire.RECORD_COUNT: reply.records})
    if upload and upload.count:
        if not math.isfinite(upload.count):
            raise RunError("the upload's count is NaN or infinite.")
        metrics[wire.COUNT] = float(upload.count)
    sent = upload.nbytes if upload else 0
    booked = ConfigRecord({"events": events_to_json(reply.events), "bytes": sent})
    return RecordDict({wire.METRICS: metrics, wire.RECEIPT: booked})


def encoded(reply: Reply) -> RecordDict:
    """For a server in another process. Factors travel as such, so that it sums the same bits."""
    content, upload = receipt(reply), reply.upload
    if isinstance(upload, FactoredUpload):
        layer, parts = upload.factors.layer, (each.cpu().numpy() for each in upload.parts)
        arrays = dict(zip(_FACTORS, parts, strict=True)) | {
            "shape": np.array([layer.units, *layer.input_shape]),
            "margins": np.array(layer.margins, dtype=np.int64),
            "scale": np.array([upload.scale]),
        }
        content[wire.ARRAYS] = ArrayRecord({name: Array(each) for name, each in arrays.items()})
    elif upload is not None:
        if upload.values.ndim != 1:
            raise RunError("the upload needs one value for each coordinate, in rising order.")
        content[wire.ARRAYS] = wire.pack(upload)
    return content


def upload_in(reply: Message, size: int) -> Upload | None:
    """What `encoded` wrote. No norm travels with factors: the server works it out."""
    if wire.ARRAYS not in reply.content:
        return None
    record = cast(ArrayRecord, reply.content[wire.ARRAYS])
    if _FACTORS[0] not in record:
        return wire.unpack(record, size)
    errors, inputs, rest = (torch.tensor(record[name].numpy()).float() for name in _FACTORS)
    (units, *shape), margins = (record[name].numpy().tolist() for name in ("shape", "margins"))
    layer = FirstLayer(units, tuple(shape), tuple(margins))
    if not (
        (errors.ndim, inputs.ndim, rest.ndim) == (2, 2, 1)
        and len(errors) == len(inputs)
        and errors.shape[1] == aligned(units)
        and inputs.shape[1] == aligned(math.prod(shape))
        and min(units, *shape, *margins) >= 0
        and math.prod(layer.padded_shape) + len(rest) == size
    ):
        raise RunError("the upload's factors do not fit the model.")
    factors = Factors(
        layer=layer, inputs=Inputs.each_of(inputs[None]), errors=errors[None], rest=rest[None]
    )
    return factors.upload(0, float(record["scale"].numpy().item()))
