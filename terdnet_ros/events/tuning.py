"""The tuning values of tracking. Pixels are those of a View."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackingTuning:
    # Cutting a mask into detections.
    solid_share: float = 0.3  # Of a region, at which depth is taken to show the change too.
    depth_step_ratio: float = 1.15  # Between neighbouring pixels of two things.
    neck_ratio: float = 0.8  # Of the width of the parts that it joins.
    min_detection_px: int = 10
    small_patch_px: int = 5  # The side of the patch that stands for a smaller region.
    whole_share: float = 0.98  # Of a detection, clear of what was not compared.

    # Appeared or disappeared.
    depth_majority: float = 0.5  # The mean of votes from -1 to 1: three pixels in four.
    contrast_margin: float = 0.1  # In Bhattacharyya distance.
    voting_detections: int = 8

    # Whether a frame fits its keyframe. Rooms that are built alike reach about 0.55.
    unchanged_similarity: float = 0.63
    min_unchanged_share: float = 0.2
    quiet_share: float = 0.02  # Of the compared pixels.

    # What raises no event.
    person_probability: float = 0.35  # The mean over a detection.
    excluded_share: float = 0.5
    dirt_iou: float = 0.6  # With what was flagged at the same pixels earlier.
    cut_off_dirt_iou: float = 0.8
    dirt_observations: int = 2
    dirt_s: float = 1.0
    same_view_similarity: float = 0.5
    clean_observations: int = 10
    same_texture: float = 0.55  # A correlation, in and out of the light.
    lit_ratio: float = 1.15

    # The window of recent observations.
    window_s: float = 8.0
    window_confirm_times: int = 4
    observations_per_window: int = 32
    max_observations: int = 24
    min_observations: int = 6  # However old, for a camera that looks seldom.

    # Association, by reprojection.
    points: int = 64
    guessed_depth_m: float = 3.0
    in_view_share: float = 0.5  # Of the points, for an observation to vote.
    noticeable_px: int = 30  # The network may well miss what is smaller.
    supporting_iou: float = 0.5
    refuting_cover: float = 0.25
    cut_off_weight: float = 0.3
    # A thing that has merged with another has a low IoU, but all its points still lie on change.
    merged_cover: float = 0.85
    merged_iou: float = 0.5
    neutral_iou: float = 0.25  # As good as being out of view.
    likeness_merit: float = 1.0  # For a texture that correlates fully.
    measured_depth_slack: float = 0.1  # The share of the best merit that it may lose.
    log_belief_per_merit: float = 14.0
    keyframes_weight: float = 0.85  # Of the live frames' evidence, at which theirs is preferred.
    triangulated_sigma: float = 0.25  # Of the depth.

    # Confirmation.
    min_frames: int = 3
    support_per_refutal: int = 3
    earlier_refutals: int = 2
    triangulating_iou: float = 0.65
    parked_m: float = 0.15
    other_moment_s: float = 1.0  # In less, a passer-by of the mapping lap has hardly moved.
    # A still is a frame or two with no other this near in time.
    still_gap_s: float = 1.8
    # One that fits vouches for this many that do not, unless much of their view has changed.
    vouched_stills: int = 2
    vouching_s: float = 300.0
    vouched_change_share: float = 0.25

    # Without poses.
    linking_share: float = 0.4  # Of the smaller of two patches, once one is carried to the other.
    part_share: float = 0.15  # A patch that is less of another is a thing of its own.
    unseen_chain_s: float = 3.0
    linked_keyframes: int = 4  # Of each event, that a new patch is carried to.
    linked_events: int = 8

    # Following an event.
    showing_share: float = 0.25  # Of its points, on change.
    unhidden_share: float = 0.75
    faint_score: float = 0.3
    viewpoint_step_m: float = 0.2
    familiar_m: float = 0.4  # From a viewpoint, or else this share of the range.
    familiar_share: float = 0.15
    reach_ratio: float = 1.5  # Of the longest range from which it was seen.
    box_ratio: float = 1.2
    box_margin_m: float = 0.2
    min_size_m: float = 0.05
    # An open event is compared with its own picture from about here, and at most this often.
    snapshot_limits: tuple[float, float] = (0.6, 20.0)  # Metres and degrees.
    recheck_s: float = 5.0
    news_share: float = 0.35  # Of a detection, that differs from that picture too.

    # Two ends of one move. Tolerances are logarithms of ratios.
    max_move_m: float = 1.0
    size_tolerance: float = 0.3
    shade_tolerance: float = 0.5
    hue_tolerance: float = 0.2


TUNING = TrackingTuning()
