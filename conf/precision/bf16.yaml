dtype: bf16
autocast: bf16
weights: bf16
adapters: fp32 # small updates round away in bf16
