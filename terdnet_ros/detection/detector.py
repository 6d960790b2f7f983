"""The pair detector: two images of one place in, a change mask out."""

from pathlib import Path

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import TOO_UNLIKE, AlignedPair, Shot, align_pair
from terdnet_ros.config import ModelConfig
from terdnet_ros.detection.postprocess import Hysteresis, Scores, find_change
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.detection.verification import Proposal, look_again, propose
from terdnet_ros.errors import InputError, NotAlignedError
from terdnet_ros.frames import Array, Change, Frame, image_size, same_shape
from terdnet_ros.geometry.view import View
from terdnet_ros.images import Picture, as_rgb
from terdnet_ros.runtime.cpu import one_blas_thread
from terdnet_ros.runtime.engine import Encoded, Engine
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.timing import stage

_ANOTHER_PLACE = 0.5  # Of the view.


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
        self.hysteresis = Hysteresis.from_settings(self.engine.spec, config)
        self._method = config.alignment

    @one_blas_thread()
    def detect(self, t0: Picture, t1: Picture) -> Change:
        """Compare two arrays, PIL images or files that show about the same view.

        Raises UnusableImageError or NotAlignedError when they cannot be compared.
        """
        images = as_rgb(t0), as_rgb(t1)
        for image in images:
            check_usable(image)
        is_one_shape = same_shape(*map(image_size, images))
        proposal = self.propose_for(
            Frame(0, images[0]), Frame(0, images[1]), same_view=is_one_shape
        )
        pair = proposal.pair
        # Gradients also fail across seasons, but only another place differs nearly everywhere.
        differs = proposal.scores.values[proposal.scores.valid] > self.hysteresis.lowest
        if not pair.alignment.confirmed and differs.mean() > _ANOTHER_PLACE:
            raise NotAlignedError(TOO_UNLIKE)
        return self.verify(proposal)

    def propose_for(self, before: Frame, after: Frame, *, same_view: bool) -> Proposal:
        """The first look at two frames that no map holds."""
        keyframe, live = (
            Shot(f.image, self.engine.shrink(f.image), View.from_frame(f)) for f in (before, after)
        )
        pair = align_pair(keyframe, live, self._method, same_view=same_view)
        return self.propose(self.engine.encode(keyframe.working, keyframe=True), pair)

    def people(self, proposal: Proposal) -> Array | None:
        """In the live View: the probability that either visit shows a person."""
        before, after = map(self.engine.people, proposal.encoded)
        if before is None or after is None:
            return None
        grid = proposal.pair.alignment.warp.to_keyframe
        return grid.remap(cv2.resize(np.maximum(before, after), grid.size))

    def propose(self, keyframe: Encoded, pair: AlignedPair) -> Proposal:
        """The first look: one pass of the encoder, over the whole frame."""
        with stage("encode"):
            live = self.engine.encode(pair.warped)
        with stage("decoder"):
            scores = self.engine.compare(keyframe, live)
        with stage("regions"):
            return propose(
                self.engine,
                pair,
                (keyframe, live),
                Scores.from_network(scores, pair),
                self.hysteresis,
            )

    def verify(self, proposal: Proposal, other: AlignedPair | None = None) -> Change:
        """`other` is the same frame with a second keyframe."""
        with stage("verify"):
            scores = look_again(self.engine, proposal, other)
        with stage("regions"):
            return find_change(scores, self.hysteresis)
