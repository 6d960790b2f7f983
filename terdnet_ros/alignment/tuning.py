"""Alignment's tuning values. Pixels are those of a View, and a cell is 2 x 2 of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AlignmentTuning:
    # The images confirm an alignment by their similarity, or by enough matches near its plane.
    confirming_similarity: float = 0.35
    confirming_matches: int = 15
    confirming_share: float = 0.25
    near_plane_px: float = 1.5
    chance_similarity: float = 0.15  # Unrelated images reach this much.
    min_overlap: float = 0.3  # Of the live image.

    # Matching.
    min_block_norm: float = 0.9  # A block with weaker edges is bare.
    min_block_cosine: float = 0.35
    block_ratio: float = 0.92  # Lowe's ratio test, as is the next.
    keypoint_ratio: float = 0.8
    keypoints: int = 800

    # Fitting. A tight fit locks on to one plane. A loose one spreads the parallax over the image.
    min_matches: int = 8
    tight_px: float = 0.75
    loose_px: float = 3.0
    max_area_ratio: float = 3.0
    ransac_trials: int = 300
    min_epipolar_share: float = 0.5

    # The search for a homography. A later fit must gain similarity, so that an aligned pair is left
    # alone, and more for each pixel by which it shifts or bends the expected view: among many wild
    # fits to a scene that has changed, one would win by chance.
    margin: float = 0.01
    shift_cost_per_px: float = 0.001
    bend_cost_per_px: float = 0.004
    first_reach_px: int = 24
    second_reach_px: int = 16
    # With this many matches and a fit this near the guess, a second round finds the same.
    settled_matches: int = 30
    settled_px: float = 2.5
    keypoints_below_similarity: float = 0.35
    zooms_below_similarity: float = 0.2
    zooms: tuple[float, ...] = tuple(1.15**step for step in range(-3, 4))

    # Choosing parallax over the homography.
    min_kept_by_depth: float = 0.75  # Of its similarity. Wrong depth would hide much more.
    # A camera that has moved leaves many matches off any one plane. A moved object leaves few.
    parallax_share: float = 0.3
    off_plane_px: float = 0.5
    min_swept_similarity: float = 0.5  # A sweep can make even unlike images agree a little.
    # Traffic before a fixed camera can pass for parallax, so a sweep must gain more without a step.
    margin_after_step: float = 0.03
    margin_in_place: float = 0.07
    step_m: float = 0.05

    # The plane sweep.
    max_planes: int = 24
    plane_step_px: float = 0.8
    sweep_beyond: float = 0.4  # Of the matches' range. They miss the nearest things.
    slope_cost: float = 0.06  # Semi-global matching's P1 and P2, in cosines.
    jump_cost: float = 0.6
    min_sweep_cosine: float = 0.55
    min_patch_cells: int = 100  # A smaller patch of one depth is chance, or a moved object.
    rival_cosine_margin: float = 0.1
    blur_cells: int = 4  # The network forgives a shifted object sooner than a torn one.

    # The second alignment, by tokens.
    max_tokens_across: int = 40  # More are pooled.
    token_reach_per_parallax: float = 12.0
    token_cost_at_reach: float = 0.15  # In cosines.
    token_sharpness: float = 12.0  # From cosines to the logarithms of weights.
    token_sigma: float = 1.5  # Tokens.
    token_rounds: int = 4


TUNING = AlignmentTuning()
