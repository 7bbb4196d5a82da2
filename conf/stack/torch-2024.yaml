# The versions of the `predict` report.
framework: torch
python: "3.10"
requirements:
  - torch==2.2.0
  - transformers==4.40.2
  - peft==0.10.0
  - accelerate==0.30.1
  - deepspeed==0.14.2
  - datasets==2.19.1
  - numpy<2
  - setuptools<70
  - jieba==0.42.1
  - nltk
  - rouge-chinese==1.0.3
  - pillow
  - protobuf
  - sentencepiece
preload: [harness.job.torch, peft, datasets, jieba, nltk, transformers.models.llama.modeling_llama, deepspeed]
