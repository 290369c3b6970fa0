"""One step for each family of methods. A method is a file of coefficients in ``tableaus/``."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from .base import Method, System, Trial
from .esdirk import ESDIRK
from .explicit import ExplicitRungeKutta
from .rosenbrock import Rosenbrock
from .stochastic import StochasticRungeKutta

_TABLEAUS = Path(__file__).with_name("tableaus")
_FAMILIES: dict[str, Any] = {
    "explicit_rk": ExplicitRungeKutta,
    "rosenbrock": Rosenbrock,
    "esdirk": ESDIRK,
    "stochastic_rk": StochasticRungeKutta,
}


@cache
def names() -> list[str]:
    return sorted(path.stem for path in _TABLEAUS.glob("*.json"))


@cache
def load(name: str) -> Method:
    tableau = json.loads((_TABLEAUS / f"{name}.json").read_text(encoding="utf-8"))
    return _FAMILIES[tableau["family"]](tableau)


__all__ = ["Method", "System", "Trial", "load", "names"]
