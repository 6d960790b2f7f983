# DR-TANet on synthetic changes, in a run that is short enough for a CPU.
architecture: drtanet
working_pixels: 49152 # 256 x 192
threshold: 0.8
outline: 0.6

scenes: 700
validation_scenes: 10
scene_tokens: [8, 6]
laps: [gardens_point, office_laps]
fixed_cameras: [phenocam, pklot]
foliage: [phenocam]
rendered_share: 0.2

steps: 1600
batch: 4
learning_rate: 0.001
layer_decay: 0.3
matched_attention: true
twin_share: 0.05
dice_weight: 0.15
