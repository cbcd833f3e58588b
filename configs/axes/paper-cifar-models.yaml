CIFAR-10 ResNet-110: {model.target: runs/cifar10-resnet110/model.safetensors}
CIFAR-10 VGG16: {model.target: runs/cifar10-vgg16/model.safetensors}
CIFAR-10 ResNeXt-29: {model.target: runs/cifar10-resnext29/model.safetensors}
CIFAR-10 WRN-28: {model.target: runs/cifar10-wrn28/model.safetensors}
CIFAR-100 ResNet-110: {model.target: runs/cifar100-resnet110/model.safetensors, data: {class_path: CIFAR100}}
CIFAR-100 VGG16: {model.target: runs/cifar100-vgg16/model.safetensors, data: {class_path: CIFAR100}}
CIFAR-100 ResNeXt-29: {model.target: runs/cifar100-resnext29/model.safetensors, data: {class_path: CIFAR100}}
CIFAR-100 WRN-28: {model.target: runs/cifar100-wrn28/model.safetensors, data: {class_path: CIFAR100}}
