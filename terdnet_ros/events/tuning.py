"""The tuning values of tracking. Pixels are those of a View."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackingTuning:
    # Cutting a mask into detections.
    solid_share: float = 0.3  # Of a region, at which depth is taken to show the change too.
    depth_step_ratio: float = 1.15  # Between neighbouring pixels of two things.
    neck_ratio: float = 0.8  # Of the width of the parts that it joins.
    min_detection_px: int = 10
    max_detections: int = 12  # The largest of a frame. It bounds the time.
    whole_share: float = 0.98  # Of a detection, clear of what was not compared.

    # Appeared or disappeared.
    depth_majority: float = 0.5  # The mean of votes from -1 to 1: three pixels in four.
    contrast_margin: float = 0.1  # In Bhattacharyya distance.
    voting_detections: int = 8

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
    measured_depth_slack: float = 0.1  # The share of the best merit that it may lose.
    log_belief_per_merit: float = 14.0
    triangulated_sigma: float = 0.25  # Of the depth.

    # Confirmation.
    min_frames: int = 3
    support_per_refutal: int = 3
    earlier_refutals: int = 2
    triangulating_iou: float = 0.65
    parked_m: float = 0.15
    other_moment_s: float = 1.0  # In less, a passer-by of the mapping lap has hardly moved.
    # Without depth, a walker triangulates as a small thing afloat near the line of travel.
    path_clearance_m: float = 0.4
    min_person_m: float = 1.2
    max_person_m: float = 2.3
    slender_ratio: float = 0.5  # Mean width over height.
    afloat_share: float = 0.25  # Of the camera's height.
    tall_m: float = 1.3
    tall_frames: int = 5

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

    # Two ends of one move. Tolerances are logarithms of ratios.
    max_move_m: float = 1.0
    size_tolerance: float = 0.3
    shade_tolerance: float = 0.5
    hue_tolerance: float = 0.2


TUNING = TrackingTuning()
