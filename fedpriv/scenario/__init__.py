"""Scenario files: the schema, loading and overrides."""

from fedpriv.scenario.loading import bundled_scenarios, dump_scenario, load_scenario
from fedpriv.scenario.schema import Scenario

__all__ = ["Scenario", "bundled_scenarios", "dump_scenario", "load_scenario"]
