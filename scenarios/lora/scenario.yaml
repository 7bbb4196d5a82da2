format: 1
summary: Continued pretraining of a causal language model with LoRA
framework: torch
imports: [torch, transformers, accelerate, peft]

config:
  model:
    path: null # a hub name or a folder; null is a tiny seeded LLaMA
  tokenizer:
    path: null # null is the model's own; a larger one makes the embeddings grow
  data:
    train: sample/corpus.txt
    eval: null # null holds out a share of data.train
    holdout: 0.02
    max_length: 256
  train:
    batch_size: 4
    lr: 2e-4
  lora:
    rank: 8
    alpha: 16.0
    dropout: 0.0
    targets: [all-linear] # every projection but the output head
    modules_to_save: []
  merge: false

keys:
  tokenizer.path: {reads: model}
  data.train: {reads: corpus}
  data.eval: {reads: corpus}
  data.holdout: {min: 0, max: 0.5}
  lora.rank: {min: 1}
  lora.alpha: {min: 0}
  lora.dropout: {min: 0, max: 0.99}

resume_may_change: [merge]

matrix:
  set:
    train.max_steps: 6
  base:
    precision: [fp32, fp16, bf16]
    parallel: [single, dp, ddp, fsdp, zero1, zero2, zero3]
    stack: torch
  extended:
    - {image: [debian11, debian12, debian13], precision: fp32, parallel: [single, ddp]}
    - {stack: [torch-2023, torch-2024], precision: [fp32, fp16, bf16], parallel: [single, ddp, zero2]}
