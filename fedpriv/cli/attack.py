"""`fedpriv attack`: attack a recorded run."""

from pathlib import Path
from typing import Annotated

import typer

from fedpriv.cli.options import (
    JsonOption,
    OutOption,
    RayOption,
    ResumeOption,
    SetOption,
    WorkersOption,
    naming,
)
from fedpriv.cli.resuming import resume_command, stopped
from fedpriv.cli.simulate import finish
from fedpriv.federation.transport.waits import ClusterError


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of a `simulate --record` run.")
    ],
    out: OutOption = None,
    overrides: SetOption = None,
    resume: ResumeOption = False,
    ray: RayOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Attack a recorded run without training it again. Name the attacks with --set attacks=..."""
    try:
        with naming(str(folder)):
            from fedpriv.experiments.attack_recording import attack

            results = attack(
                folder,
                overrides=overrides or (),
                out=out,
                resume=resume,
                ray=ray,
                workers=workers,
                progress=True,
            )
    except (KeyboardInterrupt, ClusterError) as cause:
        raise stopped(cause, resume_command("attack", str(folder), overrides, out, ray)) from cause
    finish(results, as_json=as_json)
