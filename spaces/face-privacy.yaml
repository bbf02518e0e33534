sweep:
  stylise:
    scheduler: none
    space:
      style_weight: {loguniform: [3, 300]}
      lr: {loguniform: [1e-3, 0.1]}
  generator:
    space:
      network: {choice: [published, compact]}
      loss: {choice: [pixel, perceptual]}
      lr: {loguniform: [1e-4, 1e-2]}
  discriminator: &reading
    space:
      trunk: {choice: [small, resnet18]}
      lr: {loguniform: [5e-5, 2e-3]}
      augment: {uniform: [0, 1.5]}
  recogniser: *reading
  joint:
    space:
      strategy: {choice: [normal, entropy, k-beam]}
      privacy_target: {choice: [flipped, uniform]}
      privacy_weight: {loguniform: [0.3, 5]}
      lr: {loguniform: [3e-5, 1e-3]}
      discriminator_lr: {loguniform: [1e-5, 3e-4]}

presets:
  demo:
    summary: small nets on drawn faces, with style from an untrained net and no download; under 3 minutes on 2 cores
    config:
      faces: {size: 32, strangers: 180}
      attacker: {attackers: [pixels, cnn], passes: 4}
      stylise: {backbone: untrained, steps: 20, lr: 0.05, style_weight: 1, epochs: 1}
      generator: {network: compact, backbone: untrained, lr: 1e-2, schedule: cyclic, batch_size: 16, epochs: 10}
      discriminator: &demo-reader {head: linear, lr: 3e-3, schedule: cyclic, batch_size: 16, epochs: 10}
      recogniser: *demo-reader
      joint: {lr: 3e-3, discriminator_lr: 1e-3, recogniser_lr: 1e-3, batch_size: 16, schedule: cyclic, rounds: 2}
    sweep:
      stylise: &few {trials: 6}
      generator: *few
      discriminator: *few
      recogniser: *few
      joint:
        trials: 6
        epochs: 9
        grace: 3
        validate_every: 3
        space.lr: {loguniform: [1e-3, 1e-2]}
        space.discriminator_lr: {loguniform: [1e-4, 3e-3]}

  quick:
    summary: a compact generator and pretrained ResNet-18s, with style from ResNet-18 features; 30 minutes on 2 cores
    config:
      faces: {size: 128, crop: 0.64, strangers: 450}
      attacker: {passes: 4}
      stylise: {backbone: resnet18, steps: 16, lr: 0.03, style_weight: 5}
      generator: {network: compact, backbone: resnet18, lr: 1e-2, schedule: cyclic, batch_size: 16, epochs: 15}
      discriminator: &quick-reader
        {trunk: resnet18, stages: 3, pretrained: true, head: linear, lr: 8e-4, schedule: cyclic, batch_size: 16, augment: 1, epochs: 6}
      recogniser: {<<: *quick-reader, smoothing: 0.1, both_ways: true, epochs: 12}
      joint:
        lr: 3e-3
        discriminator_lr: 2e-6
        recogniser_lr: 3e-4
        frozen_norms: true
        privacy_weight: 5
        batch_size: 16
        augment: 1
        schedule: cyclic
        rounds: 2
    sweep:
      stylise: *few
      generator: *few
      discriminator: *few
      recogniser: *few
      joint:
        trials: 7
        epochs: 4
        grace: 2
        validate_every: 4
        constraints: [recognition>=0.8]
        space.strategy: {grid: [normal, entropy, k-beam]}
        space.privacy_weight: {loguniform: [2, 12]}
        space.lr: {loguniform: [1.5e-3, 6e-3]}
        space.discriminator_lr: {loguniform: [5e-7, 1e-5]}

  paper:
    summary: the published networks, VGG-19 features and schedules; for GPUs
    config:
      stylise: &exact {precision: float32}
      generator: *exact
      discriminator: *exact
      recogniser: *exact
      joint: *exact
    sweep:
      joint: {trials: 18, grace: 11, validate_every: 5}
