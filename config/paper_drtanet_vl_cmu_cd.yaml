# DR-TANet on VL-CMU-CD, as in its paper and its authors' code.
architecture: drtanet
input_size: [512, 512]

benchmark: vl-cmu-cd
rotations: true
twin_share: 0
balance_classes: false

epochs: 150
batch: 16
learning_rate: 0.001
schedule: linear
max_gradient: 0
checkpoint_steps: 500
