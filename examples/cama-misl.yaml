# The MISL baseline: constrained convolutions in the discriminator and in a single evaluator.
method: cama
config:
  dis_input: con_conv
  high: {input: con_conv, more_inputs: []}
  high_weight: 0.01
  low_weight: 0
