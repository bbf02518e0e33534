sweep:
  estimator: &estimating
    space:
      lr: {loguniform: [3e-4, 1e-2]}
      blocks: {integer: [1, 3]}
  judge_estimator: *estimating
  examiner_estimator: *estimating
  high: &classifying
    space:
      lr: {loguniform: [0.01, 0.3]}
      dropout: {uniform: [0, 0.5]}
      weight_decay: {loguniform: [1e-5, 1e-3]}
  low: *classifying
  judge: *classifying
  examiner: *classifying
  gan:
    space:
      generator: {choice: [published, residual]}
      lr: {loguniform: [1e-4, 2e-3]}
      pixel_weight: {loguniform: [3, 30]}
      adversarial_weight: {loguniform: [0.1, 2]}
      high_weight: {loguniform: [0.002, 0.2]}
      low_weight: {loguniform: [0.002, 0.2]}

presets:
  demo:
    summary: narrow networks on simulated cameras and bundled scenes; under 3 minutes on 2 cores
    config:
      crops: {size: 64}
      estimator: &demo-estimator
        {patch: 32, batch_size: 32, schedule: cyclic, network: compact, width: 16, blocks: 1, lr: 1e-2, weight_decay: 0, epoch_patches: 3200, epochs: 3}
      judge_estimator: *demo-estimator
      examiner_estimator: *demo-estimator
      high: &demo-classifier
        {patch: 32, batch_size: 32, schedule: cyclic, optimizer: adam_standard, lr: 5e-3, weight_decay: 1e-5, width: 0.125, dropout: 0, tiled: true, epoch_patches: 6400, epochs: 3}
      high.more_inputs: [finite_difference]
      low: *demo-classifier
      judge: {<<: *demo-classifier, input: finite_difference}
      examiner: {<<: *demo-classifier, architecture: vgg13}
      gan: &quick
        patch: 32
        batch_size: 32
        schedule: cyclic
        lr: 3e-3
        generator: residual
        gen_input: rgb
        rounded: true
        width: 32
        blocks: 1
        dis_input: finite_difference
        dis_width: 8
        dis_lr: 3e-3
        pixel_loss: l2
        pixel_weight: 100
        high_weight: 0.2
        low_weight: 0.03
        temperature: 3
        turned: true
        test_photos: 30
      gan.epoch_patches: 1600
    sweep:
      estimator: &few {trials: 6}
      high: &few-classifiers {trials: 6, space.lr: {loguniform: [1e-3, 2e-2]}}
      low: *few-classifiers
      judge: *few-classifiers
      examiner: *few-classifiers
      gan:
        trials: 6
        epochs: 4
        grace: 2
        validate_every: 2
        constraints: [psnr>=32]
        space: &quick-space
          lr: {loguniform: [1e-3, 6e-3]}
          pixel_weight: {loguniform: [50, 200]}
          adversarial_weight: {loguniform: [0.3, 2]}
          high_weight: {loguniform: [0.1, 0.4]}
          low_weight: {loguniform: [0.01, 0.1]}

  quick:
    summary: networks a quarter as wide, on 32-pixel patches; under 30 minutes on 2 cores
    config:
      crops: {size: 256}
      estimator: &quick-estimator {<<: *demo-estimator, width: 32, epoch_patches: 12800}
      judge_estimator: *quick-estimator
      examiner_estimator: *quick-estimator
      high: &quick-classifier {<<: *demo-classifier, width: 0.25, epoch_patches: 12800, epochs: 4}
      high.more_inputs: [finite_difference]
      low: {<<: *quick-classifier, batch_size: 64, epoch_patches: 32000}
      judge: {<<: *quick-classifier, epoch_patches: 19200}
      examiner: {<<: *quick-classifier, architecture: densenet40, more_architectures: [vgg16], more_inputs: [con_conv], epochs: 3}
      gan: {<<: *quick, width: 48, blocks: 2, dis_width: 16, epoch_patches: 6400}
    data:
      simulated:
        config:
          crops: {size: 128}
    sweep:
      estimator: *few
      high: *few-classifiers
      low: *few-classifiers
      judge: *few-classifiers
      examiner: *few-classifiers
      gan: {trials: 7, epochs: 4, grace: 2, validate_every: 4, constraints: [psnr>=32], space: *quick-space}

  paper:
    summary: the published networks, optimisers and schedules, with the authors' 24 examiners; for GPUs
    config:
      estimator: &exact {precision: float32}
      high: *exact
      low: *exact
      judge: *exact
      examiner_estimator: *exact
      examiner:
        precision: float32
        architecture: resnet18
        more_architectures: [resnet50, vgg16, densenet100]
        more_inputs: [rgb, con_conv, finite_difference, fixed_hpf, rgb+finite_difference]
      gan: *exact
    sweep:
      gan: {trials: 16, grace: 8, constraints: [psnr>=32], validate_every: 5}
