# Searches the resolution and the noise residuals. The images are prepared once for each size.
# sweepyard run examples/tamper-resolution.yaml data.root=~/data/coco
method: tamper
space:
  images.size: {grid: [96, 128]}
  noise: {grid: [none, stem]}
  lr: {loguniform: [1e-4, 1e-3]}
trials: 5
