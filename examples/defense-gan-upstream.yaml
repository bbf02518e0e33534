# Searches the generator's latent size together with the descent. Each of the three generators is trained once.
# sweepyard run examples/defense-gan-upstream.yaml
method: defense-gan
config:
  algorithm: gd
space:
  gan.latent: {choice: [8, 24, 64]}
  lr: {loguniform: [1, 30]}
  restarts: {loginteger: [1, 10]}
trials: 12
