# Add this to any of the paper's sweeps to run it on a laptop. Cells with no stand-in for their model are left out.
stand_ins:
  runs/cifar10-resnet110/model.safetensors: cifar10-resnet20
  runs/cifar10-resnet110-trades-linf/model.safetensors: cifar10-resnet20-trades-linf
  runs/cifar10-resnet110-trades-l2/model.safetensors: cifar10-resnet20-trades-l2
  runs/cifar10-resnet110-noise0.12/model.safetensors: cifar10-resnet20-noise0.12
  runs/cifar10-resnet110-noise0.25/model.safetensors: cifar10-resnet20-noise0.25
  runs/cifar10-resnet110-noise0.5/model.safetensors: cifar10-resnet20-noise0.5
  runs/cifar10-resnet110-unet/model.safetensors: cifar10-unet0.25
  timm/resnet50.a1_in1k: timm/resnet18.a1_in1k
  speechbrain/spkrec-ecapa-voxceleb: librispeech-ecapa-small
  speechbrain/spkrec-xvect-voxceleb: librispeech-xvector-small
  train-clean-100: test-clean
  configs/attack/overlays/wide-noise.yaml: configs/attack/overlays/wide-noise-small.yaml
  all: one # the steps of diffusion denoising
skip_missing: true
model: {budget: 3000, benign: 200, referee_samples: 30}
data.limit: 2
