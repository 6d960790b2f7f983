"""The sequential weighted cross-entropy (section III-E of the paper), and aids for small things."""

from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from terdnet_ros.models.network import change_probability
from terdnet_ros.training.places import IGNORE

GAMMA = 0.8


def class_weights(counts: Tensor) -> Tensor:
    """Equation 9, from the number of static and of changed pixels."""
    return (counts.sum() - counts) / counts.sum()


def iteration_weights(iterations: int) -> dict[int, float]:
    """The factor of each iteration in equation 8."""
    return {k: GAMMA ** (iterations - 1 - k) for k in range(iterations)}


def sample_iterations(rng: Generator, weights: dict[int, float]) -> dict[int, float]:
    """One iteration, drawn and weighted so that the expected loss is unchanged.

    Upsampling all five is half the cost of a training step.
    """
    total = sum(weights.values())
    return {int(rng.choice(list(weights), p=[w / total for w in weights.values()])): total}


def sequential_loss(
    logits: Sequence[Tensor],
    factors: Sequence[float],
    labels: Tensor,
    balance: Tensor | None,
    dice_weight: float = 0.0,
    emphasis: Tensor | float = 1.0,
) -> Tensor:
    """Equation 8 as a mean over pixels. Labels (B, H, W) are 0, 1 or IGNORE."""
    total = torch.zeros((), device=labels.device)
    for prediction, factor in zip(logits, factors, strict=True):
        terms = F.cross_entropy(
            prediction.float(), labels, balance, ignore_index=IGNORE, reduction="none"
        )
        total = total + factor * (emphasis * terms).mean()
        if dice_weight:
            total = total + factor * dice_weight * _dice(change_probability(prediction), labels)
    return total


def small_object_emphasis(labels: Tensor, weight: float) -> Tensor:
    """A factor for each pixel: up to 1 + `weight` on a change with little other change around."""
    changed = (labels == 1).float()[:, None]
    around = F.avg_pool2d(F.avg_pool2d(changed, 4), 9, 1, 4, count_include_pad=False)
    return (1 + weight * changed * F.interpolate((1 - around) ** 4, scale_factor=4))[:, 0]


def _dice(probability: Tensor, labels: Tensor) -> Tensor:
    """One minus a soft F1 for each image, which makes a small object count as much as a large."""
    changed, probability = labels == 1, probability * (labels != IGNORE)
    overlap = (probability * changed).mean((1, 2))
    both = (probability + changed).mean((1, 2))
    floor = 0.01  # Gives an unchanged pair a gradient too.
    return (1 - (2 * overlap + floor) / (both + floor)).mean()
