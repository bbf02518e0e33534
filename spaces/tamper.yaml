sweep:
  detector:
    space:
      lr: {loguniform: [0.01, 0.3]}
      class_weight: {loguniform: [0.5, 8]}
      positive_iou: {uniform: [0.45, 0.7]}
      negatives: {loginteger: [16, 256]}
      nms_iou: {uniform: [0.2, 0.6]}

presets:
  demo:
    summary: a ResNet-18 from scratch on generated shapes at 64 pixels; under 2 minutes on 2 cores
    config:
      samples: {train: 768, validation: 100}
      images: {size: 64}
      detector: &quick
        optimizer: adamw
        lr: 1e-3
        weight_decay: 0.05
        batch_size: 16
        schedule: cyclic
        mirror: true
        positive_iou: 0.5
        negatives: 64
        mining: hard
        class_weight: 2
        authentic_weight: 0.3
        mask_weight: 40
        box_beta: 0.1
        decoding: class-nms
        nms_iou: 0.4
        confidence: 0.5
      detector.epoch_images: 384
    sweep:
      detector: {trials: 6, epochs: 4, grace: 2, validate_every: 2, space.lr: {loguniform: [3e-4, 3e-3]}}

  quick:
    summary: a pretrained ResNet-18 at 256 pixels; under 30 minutes on 2 cores
    config:
      samples: {train: 10000, validation: 600}
      images: {size: 256}
      detector:
        <<: *quick
        pretrained: true
        lr: 3e-4
        head_lr: 3
        batch_size: 8
        negatives: 256
        both_ways: true
        confidence: 0.3
        epoch_images: 2000
    sweep:
      detector:
        trials: 5
        epochs: 5
        grace: 2
        validate_every: 5
        space.lr: {loguniform: [1.5e-4, 6e-4]}
        space.negatives: {loginteger: [64, 512]}

  paper:
    summary: the published 18-point grid under Hyperband, 40 epochs; for GPUs
    config:
      detector: {precision: float32}
    sweep:
      detector:
        searcher: grid
        scheduler: hyperband
        grace: 6
        space:
          backbone: {grid: [resnet18, resnet34, resnet50]}
          lr: {grid: [0.01, 0.1, 1.0]}
          pretrained: {grid: [false, true]}
