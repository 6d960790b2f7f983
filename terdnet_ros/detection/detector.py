"""The pair detector: two images of one place in, a change mask out."""

from dataclasses import dataclass
from pathlib import Path

from terdnet_ros.alignment.view import View
from terdnet_ros.config import ModelConfig
from terdnet_ros.detection.aligned_pair import AlignedPair
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.detection.regions import RegionRule
from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, Change, same_shape, size_of
from terdnet_ros.image_files import Picture, as_rgb
from terdnet_ros.runtime.engine import Encoded, Engine
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.stages import stage


@dataclass(frozen=True, eq=False)
class Reference:
    """A t0 image at the working size, with everything that depends on it alone."""

    image: Array
    view: View
    encoded: Encoded


class Detector:
    """Images are uint8 RGB (H, W, 3) of any size; masks come back in t1's frame and size."""

    def __init__(
        self, config: ModelConfig | Path | str | None = None, engine: Engine | None = None
    ) -> None:
        """In place of a config, a model's name or path will do."""
        if isinstance(config, Path | str):
            config = ModelConfig(model=str(config))
        config = ModelConfig() if config is None else config
        if not isinstance(config, ModelConfig):
            raise InputError(f"Detector takes a model's name or a Config, not {config!r:.80}.")
        self.engine = engine or load_engine(config)
        self.retune(config)

    def retune(self, config: ModelConfig) -> None:
        """Take on the settings that do not choose the model."""
        self._rule, self._method = RegionRule.of(self.engine.spec, config), config.alignment

    @property
    def threshold(self) -> float:
        return self._rule.threshold

    def detect(self, t0: Picture, t1: Picture) -> Change:
        """Compare two arrays, PIL images or files that show about the same view.

        Raises UnusableImageError or NotAlignedError when they cannot be compared.
        """
        t0, t1 = as_rgb(t0), as_rgb(t1)
        check_usable(t0)
        check_usable(t1)
        same_view = same_shape(size_of(t0), size_of(t1))
        return self.compare(self.prepare(t0), t1, same_view=same_view)

    def prepare(self, t0: Array) -> Reference:
        image = self.engine.shrink(t0)
        return Reference(image, View.of(t0), self.engine.encode(image, keyframe=True))

    def compare(self, reference: Reference, t1: Array, *, same_view: bool) -> Change:
        pair = self.align(reference, t1, View.of(t1), same_view=same_view)
        return self.judge(reference, pair, size_of(t1))

    @stage("align")
    def align(self, reference: Reference, t1: Array, view: View, *, same_view: bool) -> AlignedPair:
        """Warp t1 into the reference's view, so that its features stay valid.

        `view` adds t1's pose, calibration and depth. `same_view` vouches that both show one view,
        so that images with nothing in common are change, not a failure.
        """
        live = self.engine.shrink(t1)
        return AlignedPair.of(
            reference.image, reference.view, live, view, self._method, same_view=same_view
        )

    def judge(self, reference: Reference, pair: AlignedPair, size: tuple[int, int]) -> Change:
        """The change in the live frame, of the given (width, height)."""
        with stage("encode"):
            encoded = self.engine.encode(pair.after)
        with stage("decoder"):
            scores = self.engine.compare(reference.encoded, encoded)
        with stage("regions"):
            return pair.change(scores, size, self._rule)
