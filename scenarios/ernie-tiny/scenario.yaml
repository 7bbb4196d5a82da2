format: 1
summary: Text classification with ERNIE, from labelled sentences to a model for Paddle Inference
framework: paddle
imports: [paddle, paddlenlp, sklearn]

config:
  model:
    path: null # a PaddleNLP name, a folder, or a BERT on Hugging Face; null is an untrained model.preset
    preset: null # tiny (the default), nano or base
  data:
    train: sample/train.tsv
    eval: null # null holds out a share of data.train
    test: null # may lack labels; null predicts the evaluation rows
    labels: null # one label a line, or a JSON list; null is the labels of data.train, sorted
    text_column: null # a name in the header, or a number from 1; null finds it
    label_column: null
    header: null # whether the first row names the columns; null finds out
    holdout: 0.1
    max_length: 128
  train:
    batch_size: 8
    lr: 5e-5
  export: true

keys:
  model.preset: {choices: [tiny, nano, base]}
  data.train: {reads: file}
  data.eval: {reads: file}
  data.test: {reads: file}
  data.labels: {reads: file}
  data.holdout: {min: 0, max: 0.5}
  data.max_length: {min: 3}

resume_may_change: [export, data.test]

matrix:
  set:
    train.max_steps: 6
  base:
    precision: [fp32, fp16, bf16]
    parallel: [single, ddp]
    stack: paddle
  extended:
    - {image: [debian11, debian12, debian13], precision: fp32, parallel: [single, ddp]}
