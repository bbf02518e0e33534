# The sweeps from which record_curves.py made the tables in this folder. All run on bundled or generated data.
pni:
  method: pni
  trials: 200
  epochs: 12
  objectives: {robust_accuracy: max, clean_accuracy: max}
  config:
    {epoch_images: 512, batch_size: 128, warmup_epochs: 0, granularity: layer, attack_steps: 2, attack_step_size: 0.7,
     epsilon: 0.15, eval_attack: pgd, eval_images: 200, eval_batch_size: 200, eval_steps: 4, eval_draws: 1}
  space:
    lr: {loguniform: [1e-3, 2]}
    weight_decay: {loguniform: [1e-6, 0.1]}
    momentum: {uniform: [0, 0.98]}
    alpha: {loguniform: [0.01, 1]}
    adversarial_weight: {uniform: [0.05, 1]}
    attack_scale: {uniform: [0.2, 2]}

classifier:
  method: defense-gan.classifier
  trials: 200
  epochs: 12
  objectives: {val_loss: min}
  config: {optimizer: sgd, architecture: B}
  space:
    lr: {loguniform: [1e-4, 3]}
    momentum: {uniform: [0, 0.99]}
    batch_size: {loginteger: [32, 512]}
    width: {loguniform: [0.07, 0.25]}
    shift: {integer: [0, 5]}

cama:
  method: cama
  trials: 200
  epochs: 12
  objectives: {targeted_success: max, psnr: max}
  config: {epoch_patches: 192, batch_size: 16, width: 16, low_weight: 0, adversarial_weight: 0, crops.size: 32}
  space:
    lr: {loguniform: [1e-4, 0.1]}
    pixel_weight: {loguniform: [3, 3000]}
    temperature: {loguniform: [0.3, 10]}
    weight_decay: {loguniform: [1e-7, 0.1]}

pni-adam:
  method: pni
  trials: 300
  epochs: 27
  objectives: {robust_accuracy: max, clean_accuracy: max}
  config:
    {epoch_images: 256, warmup_epochs: 0, ramp_epochs: 0, optimizer: adam, schedule: cosine, training: single-step,
     epsilon: 0.2, eval_attack: pgd, eval_images: 200, eval_batch_size: 200, eval_steps: 4, eval_draws: 1, width: 0.5}
  space:
    lr: {loguniform: [1e-4, 0.3]}
    weight_decay: {loguniform: [1e-6, 0.1]}
    batch_size: {loginteger: [32, 256]}
    alpha: {loguniform: [0.01, 2]}
    adversarial_weight: {uniform: [0.05, 1]}
    attack_scale: {uniform: [0.2, 2]}
