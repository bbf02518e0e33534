# Does the low-frequency evaluator help? Add data.root, a directory of scenes; then: sweepyard audit cama-ablation --top 2
name: cama-ablation
method: cama
data: {name: simulated}
searcher: grid
scheduler: none
epochs: 3
config: {optimizer: adam_standard, lr: 5e-3, adversarial_weight: 0.3, pixel_weight: 60, temperature: 4, test_photos: 10}
space:
  low_weight: {grid: [0, 0.03]}
