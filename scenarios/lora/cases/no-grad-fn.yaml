format: 1
title: With gradient checkpointing over frozen embeddings, the loss has no grad_fn
extended: true
report:
  source: datawhalechina/self-llm issue 229
  url: https://github.com/datawhalechina/self-llm/issues/229
  message: "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
reported_as:
  - None of the inputs have requires_grad=True
cause: >-
  A reentrant checkpoint joins the graph only if one of its inputs needs a gradient. LoRA freezes the embeddings, so
  none does, and the adapters inside the layers are cut off from the loss. transformers 4 checkpoints reentrantly by
  default, and Trainer turns that on after peft has looked for it.

signature:
  kind: exception
  type: RuntimeError
  message: element 0 of tensors does not require grad and does not have a grad_fn
  frames: [in training_step, in backward]
  step: 1

fidelity:
  torch: {match: exact, trigger: reported, note: The report names no version. This is a late release of transformers 4.}

broken:
  variant: frozen-inputs
  set:
    pins: [transformers==4.57.1, peft==0.17.1, accelerate==1.11.0, datasets==4.4.1]
    trainer.gradient_checkpointing: true
  fails_in:
    - {precision: fp32, parallel: single}

fixes:
  input-grads:
    advice: Call model.enable_input_require_grads() before training.
    set: {patches: [input_grads]}
  non-reentrant:
    advice: Set use_reentrant to false in gradient_checkpointing_kwargs, as transformers 5 does.
    set: {trainer.gradient_checkpointing_kwargs.use_reentrant: false}
