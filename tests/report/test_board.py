import io
import subprocess
import sys
import threading

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from fedpriv.report.run.tensorboard import TensorBoardRun


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_tensorboard_reads_curves_scores_images_and_hparams(saved_run):
    results = saved_run()
    board = TensorBoardRun(results.folder / "tensorboard")
    for each in results.rounds:
        board.round(each)
    for attack in results.attacks:
        board.attack(attack, results.folder)
    board.finish(results)
    board.close()

    read = events(results.folder / "tensorboard")
    assert [(e.step, e.value) for e in read.Scalars("accuracy")] == [
        (n, n / 8) for n in range(1, 8)
    ]
    assert read.Scalars("loss")[1].value == 0.5
    assert read.Scalars("epsilon/record")[-1].value == 3.5
    assert read.Scalars("attacks/membership-loss/score")[0].value == pytest.approx(0.66)
    assert "attacks/membership-loss/tpr_at_0.1%_fpr" not in read.Tags()["scalars"]
    image = read.Images("attacks/gan/reconstructions")[0]
    assert Image.open(io.BytesIO(image.encoded_image_string)).size == (image.width, 8)
    content = read.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["privacy.dp_sgd.noise_multiplier"].number_value == 1.0
    assert '"gan"' in settings["attacks"].string_value


def test_events_are_visible_at_once_and_a_resumed_run_starts_afresh(saved_run, tmp_path):
    first, second = saved_run(evidence=False).rounds[:2]
    threads = threading.active_count()
    for shown in ([first, second], [first]):
        board = TensorBoardRun(tmp_path)
        for each in shown:
            board.round(each)
        assert threading.active_count() == threads
        assert len(events(tmp_path).Scalars("accuracy")) == len(shown)
        board.close()


def test_a_run_without_attacks_is_reported_without_heavy_imports(saved_run):
    code = (
        "import pathlib, sys, fedpriv.report.run.tensorboard, fedpriv.report.run.terminal;"
        "from fedpriv.report.run.html import write_report; write_report(pathlib.Path(sys.argv[1]));"
        "print(*{'matplotlib', 'torch', 'pandas'} & set(sys.modules))"
    )
    folder = saved_run(evidence=False).folder
    done = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, check=True)
    assert done.stdout.strip() == b""
    assert (folder / "report.html").is_file()
