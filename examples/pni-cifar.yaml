# sweepyard run examples/pni-cifar.yaml data.root=~/data
name: pni-cifar
method: pni
preset: quick
data:
  name: cifar10
config:
  batch_size: 128
space:
  lr: {loguniform: [0.01, 0.3]}
  noise: {grid: [none, weight]}
  granularity: {choice: [layer, channel, element], when: {noise: weight}}
objectives: {robust_accuracy: max}
scheduler: asha
searcher: tpe
trials: 17
