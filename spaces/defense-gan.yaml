sweep:
  classifier:
    space:
      lr: {loguniform: [3e-4, 5e-3]}
      batch_size: {choice: [50, 100, 200]}
      shift: {integer: [0, 2]}
  gan:
    space:
      lr: {loguniform: [1e-4, 5e-3]}
      beta2: {choice: [0.9, 0.99, 0.999]}
      critic_steps: {integer: [1, 5]}
      penalty: {loguniform: [1, 20]}
  search:
    space:
      algorithm: {grid: [gd, ga, memetic, ga-gd, cma-es, random]}
      restarts: {loginteger: [2, 20], when: &gradient-based {algorithm: [gd, memetic, ga-gd]}}
      lr: {loguniform: [3, 100], when: *gradient-based}
      momentum: {uniform: [0, 0.95], when: *gradient-based}
      population: {loginteger: [8, 50], when: {algorithm: [ga, ga-gd, cma-es]}}
      tournament: {integer: [2, 6], when: &genetic {algorithm: [ga, memetic, ga-gd]}}
      mutation: {uniform: [0.2, 1], when: *genetic}
      gene_mutation: {loguniform: [0.03, 0.5], when: *genetic}
      sigma: {loguniform: [0.1, 1], when: *genetic}
      ga_epochs: {integer: [1, 2], when: {algorithm: ga-gd}}
      local_steps: {loginteger: [1, 20], when: {algorithm: memetic}}
      cma_sigma: {loguniform: [0.2, 1.5], when: {algorithm: cma-es}}

presets:
  demo:
    summary: narrow networks on bundled digits; under 2 minutes on 2 cores
    config:
      classifier: &demo-classifier {width: 0.25, lr: 3e-3, batch_size: 50, epochs: 6}
      surrogate: *demo-classifier
      fgsm: {images: 30, fooled: 10}
      gan:
        {width: 4, critic_width: 4, latent: 24, lr: 3e-3, beta2: 0.9, schedule: cosine, batch_size: 32, critic_steps: 1, eval_images: 50, eval_passes: 100, epochs: 20}
      search: {epoch_passes: 50, ga_epochs: 2, epochs: 9, precision: auto, bpda_images: 10, bpda_steps: 4, bpda_draws: 2,
        audit_images: 20, audit_steps: 8, audit_draws: 2}
    sweep:
      classifier: {trials: 8}
      gan: {trials: 4, grace: 5, validate_every: 5}
      search: {trials: 13, validate_every: 9}

  quick:
    summary: the published classifiers and a generator a quarter as wide; sized for 30 minutes on 2 cores
    config:
      classifier: &quick-classifier {lr: 2e-3, shift: 1, epochs: 5}
      surrogate: *quick-classifier
      fgsm: {images: 50, fooled: 30}
      gan: {width: 16, critic_width: 8, lr: 2e-3, beta2: 0.9, schedule: cosine, batch_size: 64, critic_steps: 2, epochs: 10}
      search: {precision: auto, audit_images: 30, audit_steps: 10, audit_draws: 2}
    sweep:
      classifier: {trials: 8}
      gan: {trials: 6, validate_every: 5}
      search: {trials: 25}

  paper:
    summary: the published networks, optimisers and schedules; for GPUs
    config:
      classifier: &paper-classifier {optimizer: sgd, lr: 0.01, schedule: constant, precision: float32}
      surrogate: *paper-classifier
      gan: {precision: float32}
      search: {bpda_images: 100}
    sweep:
      classifier: {space.lr: {loguniform: [3e-3, 0.1]}}
      gan: {grace: 10, validate_every: 10}
      search: {trials: 61, validate_every: 16}
