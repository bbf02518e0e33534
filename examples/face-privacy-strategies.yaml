# The three strategies, all else equal. Add data.root and config.stylise.style; then: sweepyard audit strategies --seeds 3
name: strategies
method: face-privacy
searcher: grid
scheduler: none
epochs: 6
validate_every: 6
constraints: [recognition>=0.8, protection_rate>=15]
config: {lr: 2e-3, privacy_weight: 6, recogniser_lr: 6e-4, attacker_effort: 2}
space:
  strategy: {grid: [normal, entropy, k-beam]}
