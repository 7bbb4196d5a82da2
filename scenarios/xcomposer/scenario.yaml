format: 1
summary: Vision-language fine-tuning of InternLM-XComposer2, whole or with LoRA
framework: torch
imports: [torch, transformers, accelerate, peft, PIL, sentencepiece]

config:
  model:
    path: null # a hub name or a folder; null is a tiny seeded XComposer2
    # Upstream's config.json lacks these three. null is what a model saved by this job records, or else upstream's.
    plora_alpha: null # upstream: Partial LoRA's rank
    plora_dropout: null # upstream: 0.05
    vision_heads: null # upstream: 16
  data:
    train: sample/train.json # a JSON list, or a data.txt of PATH AMOUNT lines
    eval: null
    amounts: thousands # an AMOUNT counts thousands of rows, as in XComposer 2.0; `ratio` is the meaning of 2.5
    root: null # where relative paths in the data start; null looks near the file and in the working folder
    max_length: 4096
  train:
    batch_size: 4
    lr: 1e-5
  img_size: null # null is the model's own
  fix_vit: true
  fix_sampler: false
  use_lora: false
  lora: # upstream uses 64, 64 and 0.05
    rank: 8
    alpha: 8.0
    dropout: 0.0
  merge: false
  answers:
    count: 3
    max_new_tokens: 64

keys:
  model.plora_alpha: {min: 0}
  model.plora_dropout: {min: 0, max: 0.99}
  model.vision_heads: {min: 1}
  data.train: {reads: file}
  data.eval: {reads: file}
  data.root: {reads: path}
  data.amounts: {choices: [thousands, ratio]}
  img_size: {min: 1}
  lora.rank: {min: 1}
  lora.alpha: {min: 0}
  lora.dropout: {min: 0, max: 0.99}
  answers.count: {min: 0}
  answers.max_new_tokens: {min: 1}

resume_may_change: [merge, answers]

matrix:
  set:
    train.max_steps: 6
    answers.count: 1
    answers.max_new_tokens: 4
  base:
    precision: [fp32, fp16, bf16]
    parallel: [single, dp, ddp, fsdp, zero1, zero2, zero3]
    stack: torch
  extended:
    - {image: [debian11, debian12, debian13], precision: fp32, parallel: [single, ddp]}
    - {precision: [fp32, bf16], parallel: single, stack: torch-2023}
    - {precision: fp32, parallel: ddp, stack: torch-2023}
