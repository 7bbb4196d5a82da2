# The versions of the `lora` and `xcomposer` reports.
framework: torch
python: "3.10"
requirements:
  - torch==2.0.1
  - transformers==4.35.0
  - peft==0.3.0
  - accelerate==0.24.1
  - deepspeed==0.14.2
  - numpy<2
  - setuptools<70
  - pillow
  - protobuf
  - sentencepiece
preload: [harness.job.torch, peft, transformers.models.llama.modeling_llama, deepspeed]
