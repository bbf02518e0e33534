sweep:
  train:
    space:
      lr: {loguniform: [0.02, 0.3]}
      weight_decay: {loguniform: [1e-5, 1e-3]}
      alpha: {uniform: [0.05, 0.4], when: {noise: [weight, input, output, activation, weight+output, weight+activation]}}
      granularity: {choice: [layer, channel, element], when: {noise: [weight, weight+output, weight+activation]}}
      adversarial_weight: {uniform: [0.5, 1.0]}

data:
  digits:
    config: {architecture: small, epsilon: 0.1}
  mnist:
    config: &mnist
      {architecture: small, epsilon: 0.3, eval_steps: 40, attack_steps: 40, attack_step_size: 1/30, optimizer: adam, lr: 0.001}
    sweep: &adam
      train:
        space.lr: {loguniform: [5e-4, 1e-2]}
        space.weight_decay: {loguniform: [1e-6, 3e-4]}
  fashion-mnist:
    config: {<<: *mnist, epsilon: 0.1}
    sweep: *adam

presets:
  demo:
    summary: a small net on bundled digits; under 2 minutes on 2 cores
    config: {warmup_epochs: 1, schedule: cyclic, batch_size: 64, eval_images: 300, eval_steps: 10, eval_draws: 2,
             eval_queries: 50, audit_steps: 20, audit_draws: 4, audit_queries: 500}
    sweep:
      train: {trials: 12, epochs: 10}

  quick:
    summary: short single-step or PGD-10 training on real data; under 30 minutes on 2 cores
    config:
      training: single-step
      # A briefly trained network predicts half its labels wrongly, and attacking those teaches it little.
      attack_labels: actual
      schedule: cyclic
      warmup_epochs: 1
      epoch_images: 6000
      eval_images: 500
      eval_steps: 10
      eval_draws: 2
      eval_queries: 0
      audit_images: 500
      audit_steps: 20
      audit_draws: 4
      audit_queries: 500
    sweep:
      train: {trials: 14, epochs: 12, validate_every: 6}
    data:
      mnist: &quick-mnist
        config:
          training: pgd
          attack_steps: 10
          # Training against small constant steps produces gradient masking. These fall from epsilon to epsilon / 10.
          attack_step_size: 1.0
          attack_schedule: linear
          adversarial_weight: 1.0
          warmup_epochs: 0
          ramp_epochs: 3
          lr: 0.004
          weight_decay: 1e-5
          alpha: 0.1
          batch_size: 100
          epoch_images: 16000
          eval_steps: 40
          eval_queries: 1000
          audit_steps: 100
          audit_queries: 3000
        sweep:
          train:
            trials: 10
            epochs: 12
            validate_every: 12
            space.lr: {loguniform: [1.5e-3, 1e-2]}
            space.adversarial_weight: null
            space.attack_scale: {uniform: [1.0, 1.2]}
      fashion-mnist: *quick-mnist

  paper:
    summary: the published recipe, 160 epochs of PGD training; for GPUs
    config: {precision: float32}
    sweep:
      train: {trials: 32, epochs: 160, validate_every: 2}
