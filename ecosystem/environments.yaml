# What the programs run in. `nox -s ecosystem -- --lock NAME` pins every package in locks/NAME.txt.
light: # the `torch` stack and small packages: no CUDA wheel
  stack: torch
  requirements: [trl, lightning, "jsonargparse[signatures]", stable-baselines3, pytorch-ignite, pytest, parameterized, requests]

newest:
  python: "3.11"
  requirements:
    - torch
    - torchvision
    - transformers
    - accelerate
    - peft
    - datasets
    - trl
    - diffusers
    - sentence-transformers
    - timm
    - open-clip-torch
    - ultralytics
    - lightly
    - pytorch-ignite
    - lightning
    - jsonargparse[signatures]
    - keras
    - autokeras
    - skorch
    - fastai
    - opacus
    - ctgan
    - rl-zoo3
    - pykeen
    - chemprop
    # What their examples and tests import.
    - braceexpand
    - expecttest
    - hypothesis
    - parameterized
    - pytest
    - tensorboard
    - webdataset

llamafactory: # its upper bounds would hold `newest` back
  python: "3.11"
  requirements: [llamafactory]

monai: # it does not import with the newest torch
  stack: torch
  requirements: [monai, pytest, parameterized]

"2023":
  stack: torch-2023
  requirements:
    - trl==0.7.4
    - peft==0.6.2 # TRL needs a later one than the stack's
    - datasets==2.14.7
    - pyarrow<15
    - torch-geometric==2.3.1
    - pytorch-lightning==2.0.9
    - ogb
    - yacs
    - pytest<8
    - parameterized

"2024":
  stack: torch-2024
  requirements:
    - trl==0.8.6
    - diffusers==0.27.2
    - huggingface-hub==0.23.0
    - imagen-pytorch==2.0.0
    - kornia==0.7.2
    - fastai==2.7.15 # the newest does not import with the newest torch
    - fastcore<1.6
    - fastprogress==1.0.3
    - spacy<3.8
    - gymnasium==0.28.1 # with the next two, for CleanRL's scripts
    - stable-baselines3==2.0.0
    - rich
    - tensorboard
    - pytest<8
    - parameterized
