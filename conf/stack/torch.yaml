framework: torch
python: "3.11"
requirements:
  - torch==2.13.0
  - transformers==5.27.1
  - peft==0.22.0
  - accelerate==1.16.0
  - deepspeed==0.20.3
  - datasets==5.2.0
  - jieba==0.42.1 # with nltk and rouge-chinese, the scores of `predict`
  - nltk
  - rouge-chinese==1.0.3
  - pillow
  - protobuf # with sentencepiece, reads tokenizers that come as a tokenizer.model
  - sentencepiece
preload:
  - harness.job.torch
  - peft
  - datasets
  - jieba
  - nltk.translate.bleu_score
  - rouge_chinese
  - transformers.models.llama.modeling_llama
  - torch.distributed.checkpoint.state_dict
  - transformers.models.clip.modeling_clip
  - sentencepiece
  - PIL.PngImagePlugin
  - deepspeed
  - harness.runtime.process.rank.torch.warm_up
