"""The state from which a run resumes."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from terdnet_ros.files import replacing
from terdnet_ros.models.building import learnt_tensors
from terdnet_ros.models.network import Network
from terdnet_ros.models.pickles import read_pickle
from terdnet_ros.models.weights import restore
from terdnet_ros.training.optimiser import Optimiser
from terdnet_ros.training.team import Team

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """Random choices follow from the seed and the step, so no generator's state is kept."""

    path: Path
    run: str  # All that decides the weights. Another run's file is passed over.
    model: Network
    optimiser: Optimiser

    def save(self, steps: int) -> None:
        state = {"learnt": learnt_tensors(self.model), "optimiser": self.optimiser.state_dict()}
        with replacing(self.path) as file:
            torch.save({**state, "run": self.run, "steps": steps}, file)

    def resume(self, team: Team) -> int:
        """The steps that are done. Even with none, all processes then hold the leader's weights."""
        state: dict[str, Any] = {}
        if team.leads and self.path.exists():
            state = read_pickle(self.path)
        if state.get("run") != self.run:
            tensors = learnt_tensors(self.model)
            state = {"steps": 0, "learnt": {name: t.cpu() for name, t in tensors.items()}}
        state = team.leaders(state)
        restore(self.model, state["learnt"], self.path)
        if state["steps"]:
            self.optimiser.load_state_dict(state["optimiser"])
            _LOG.info("Resuming after step %d", state["steps"])
        return state["steps"]
