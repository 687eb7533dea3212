"""TensorBoard events, written without a background thread because the workers are forked."""

import json
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from fedpriv.report.run.files import AttackFiles
from fedpriv.report.run.pictures import png, side_by_side, strips
from fedpriv.results import AttackResult, Results, RoundResult, SubsetUtility, Utility
from fedpriv.scenario import load_scenario
from fedpriv.scenario.values import flattened, plain

_LONGEST_TEXT = 200
_MOST_SUBSETS = 50


class TensorBoardRun:
    """One TensorBoard run. It starts its folder afresh, and each event is visible at once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        path = folder / f"events.out.tfevents.{int(time.time())}.fedpriv"
        self._writer = RecordWriter(path.open("wb"))
        self._step = 0
        self._write(file_version="brain.Event:2")

    def round(self, result: RoundResult, metric: str = "accuracy") -> None:
        self._step = result.round
        spent = {f"epsilon/{unit}": epsilon for unit, epsilon in result.epsilon.items()}
        scores = {"accuracy": result.accuracy, result.metric or metric: result.utility}
        self._scalars({**scores, "loss": result.loss, **spent})

    def attack(self, result: AttackResult, run_folder: Path) -> None:
        scores = {"score": result.score, "chance": result.chance, **result.metrics}
        self._scalars({f"attacks/{result.id}/{name}": value for name, value in scores.items()})
        for strip in strips(AttackFiles(result, run_folder)):
            encoded = png(side_by_side(strip.images))
            width, height = struct.unpack(">II", encoded[16:24])
            image = Summary.Image(height=height, width=width, encoded_image_string=encoded)
            name = "reconstructions" if strip.key == "matched" else strip.key
            self._summary(Summary.Value(tag=f"attacks/{result.id}/{name}", image=image))

    def finish(self, results: Results) -> None:
        """Enter the run in the HParams tab, under the keys of its saved scenario."""
        saved = results.folder / "scenario.yaml"
        settings = flattened(plain(load_scenario(saved))) if saved.is_file() else {}
        proved = {f"proved/{g.unit}/{g.observer}": g.epsilon for g in results.privacy.guarantees}
        self._scalars(_utility_scalars(results.utility))
        final = {"accuracy": results.accuracy, results.utility.metric: results.utility.value}
        self.session(
            {"name": results.name, "seed": results.seed, **settings},
            {f"final/{name}": value for name, value in final.items()} | proved,
        )

    def session(self, settings: Mapping[str, Any], metrics: Mapping[str, float | None]) -> None:
        """One row of the HParams tab, which takes lists only as text."""
        start = plugin_data_pb2.SessionStartInfo(start_time_secs=time.time())
        for name, value in settings.items():
            if isinstance(value, bool):
                start.hparams[name].bool_value = value
            elif isinstance(value, int | float):
                start.hparams[name].number_value = value
            else:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                start.hparams[name].string_value = text[:_LONGEST_TEXT]
        end = plugin_data_pb2.SessionEndInfo(status=api_pb2.STATUS_SUCCESS)
        self._hparams(metadata.SESSION_START_INFO_TAG, session_start_info=start)
        self._scalars(metrics)
        self._hparams(metadata.SESSION_END_INFO_TAG, session_end_info=end)

    def close(self) -> None:
        self._writer.close()

    def _hparams(self, tag: str, **content: Any) -> None:
        described = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content))
        self._summary(Summary.Value(tag=tag, metadata=described, tensor=metadata.NULL_TENSOR))

    def _scalars(self, values: Mapping[str, float | None]) -> None:
        known = {tag: value for tag, value in values.items() if value is not None}
        self._summary(*(Summary.Value(tag=tag, simple_value=value) for tag, value in known.items()))

    def _summary(self, *values: Any) -> None:
        self._write(step=self._step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()


def _utility_scalars(utility: Utility) -> dict[str, float | None]:
    def scalars(tag: str, of: Utility | SubsetUtility) -> dict[str, float | None]:
        low, high = of.interval or (None, None)
        values = {"value": of.value, "low": low, "high": high, "baseline": of.baseline}
        return {f"{tag}/{name}": value for name, value in values.items()}

    found = scalars("utility", utility)
    found["utility/gain"] = utility.gain.value if utility.gain else None
    for site in utility.sites[:_MOST_SUBSETS]:
        tag = f"utility/sites/{site.name}"
        found |= scalars(tag, site)
        found |= {f"{tag}/alone": site.alone, f"{tag}/gain": site.gain.value if site.gain else None}
    for group in utility.groups[:_MOST_SUBSETS]:
        found |= scalars(f"utility/groups/{group.column}/{group.name}", group)
    return found
