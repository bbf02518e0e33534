# PNI against plain adversarial training, all else equal. Then: sweepyard audit pni-against-plain --top 2 --seeds 3
name: pni-against-plain
method: pni
data: {name: cifar10}  # and data.root
searcher: grid
scheduler: none
epochs: 6
validate_every: 6
config: {width: 0.5, epoch_images: 12000, batch_size: 64, lr: 0.1, adversarial_weight: 0.7, surrogate_epochs: 2, audit_images: 400}
space:
  noise: {grid: [weight, none]}
