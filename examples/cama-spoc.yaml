# The SpoC baseline: pixels and their finite differences, in the discriminator and in a single evaluator.
method: cama
config:
  dis_input: rgb+finite_difference
  high: {input: rgb+finite_difference, more_inputs: []}
  adversarial_weight: 0.3
  high_weight: 0.01
  low_weight: 0
