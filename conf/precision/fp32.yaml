dtype: fp32
autocast: none
weights: fp32
adapters: fp32
