format: 1
summary: Pretraining of ERNIE on masked whole words and sentence order
framework: paddle
imports: [paddle, paddlenlp, jieba]

config:
  model:
    path: null # a PaddleNLP name, a folder, or a BERT on Hugging Face; null is an untrained model.preset
    preset: null # tiny (the default), nano or base
  data:
    train: sample/corpus.txt # text, a .gz of make_pretrain_data.py, or a folder of either
    eval: null # null holds out a share of data.train
    holdout: 0.05
    vocab: null # the vocab.txt of an untrained model; null is the one beside .gz data, or else single characters
    split_sentences: false # true takes paragraphs, and Chinese with no spaces
    max_length: 128
    mask_rate: 0.15
  train:
    batch_size: 8
    lr: 1e-4

keys:
  model.preset: {choices: [tiny, nano, base]}
  data.vocab: {reads: file}
  data.holdout: {min: 0, max: 0.5}
  data.max_length: {min: 5}
  data.mask_rate: {min: 0.01, max: 0.9}

matrix:
  set:
    train.max_steps: 6
  base:
    precision: [fp32, fp16, bf16]
    parallel: [single, ddp]
    stack: paddle
  extended:
    - {image: [debian11, debian12, debian13], precision: fp32, parallel: [single, ddp]}
