"""Run a scenario at many settings and seeds."""

from fedpriv.experiments.sweep.running import default_folder, sweep

__all__ = ["default_folder", "sweep"]
