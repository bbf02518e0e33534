# Settings from a quick sweep on 20,000 CIFAR-10 images, trained on whole epochs. Then: sweepyard audit pni-cifar-best --top 1
# sweepyard run examples/pni-cifar-best.yaml data.root=~/data
name: pni-cifar-best
method: pni
preset: quick
data:
  name: cifar10
config:
  lr: 0.1705
  weight_decay: 8.459e-4
  alpha: 0.1359
  granularity: channel
  adversarial_weight: 0.7228
  epoch_images: null
trials: 1
epochs: 26
validate_every: 26
scheduler: none
