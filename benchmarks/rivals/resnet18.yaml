# Ultralytics' model description: torchvision's ResNet-18 under a neck in the style of YOLO11's.
nc: 1 # training takes the data set's
backbone:
  - [-1, 1, TorchVision, [512, resnet18, null, true, 2, true]] # no download; gives the output of every stage
  - [0, 1, Index, [128, 6]] # 1: stride 8
  - [0, 1, Index, [256, 7]] # 2: stride 16
  - [0, 1, Index, [512, 8]]
  - [-1, 1, SPPF, [256, 5]] # 4: stride 32
head:
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, C3k2, [128, false]] # 7
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 1], 1, Concat, [1]]
  - [-1, 1, C3k2, [64, false]] # 10
  - [-1, 1, Conv, [64, 3, 2]]
  - [[-1, 7], 1, Concat, [1]]
  - [-1, 1, C3k2, [128, false]] # 13
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, C3k2, [256, true]] # 16
  - [[10, 13, 16], 1, Detect, [nc]]
