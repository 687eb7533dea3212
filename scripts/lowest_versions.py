"""Print a pip constraints file that holds each of fedpriv's requirements at its lower bound.

A package that constraints.txt pins keeps that pin.
"""

import re
import tomllib
from pathlib import Path


def lowest(requirements: list[str], pins: list[str]) -> list[str]:
    pinned = {pin.partition("==")[0] for pin in pins}
    constraints = list(pins)
    for requirement in requirements:
        if not (bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)):
            raise SystemExit(f"pyproject.toml: {requirement!r} has no lower bound. Give it one.")
        if bound[1] not in pinned:
            constraints.append(f"{bound[1]}=={bound[2]}")
    return constraints


if __name__ == "__main__":
    checkout = Path(__file__).parents[1]
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    pins = (checkout / "constraints.txt").read_text().split()
    requirements = project["dependencies"] + project["optional-dependencies"]["pretrained"]
    print("\n".join(lowest(requirements, pins)))
